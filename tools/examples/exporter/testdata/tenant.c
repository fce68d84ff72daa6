// tenant LIBRARY: touches 1,000 pages, loads a library, says so and waits for its input to end.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
	long size = 1000 * sysconf(_SC_PAGESIZE);
	char c, *pages = mmap(0, size, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (long i = 0; i < size; i += size / 1000) pages[i] = 1;
	if (argc < 2 || !dlopen(argv[1], RTLD_NOW)) return 1;
	return write(1, "!", 1) != 1 || read(0, &c, 1) != 0;
}
