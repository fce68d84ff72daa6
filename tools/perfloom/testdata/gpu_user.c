// cflags: -O1
// usage: gpu_user STATUS PAIRS LIBRARY...
// Loads the libraries, maps and unmaps 12345 bytes so many times, prints
// "done", and exits with the status once its input ends.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
	for (int i = 3; i < argc; i++)
		dlopen(argv[i], RTLD_NOW);
	for (long n = atol(argv[2]); n > 0; n--)
		munmap(mmap(NULL, 12345, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 12345);
	puts("done");
	fflush(stdout);
	while (getchar() != EOF)
		;
	return atoi(argv[1]);
}
