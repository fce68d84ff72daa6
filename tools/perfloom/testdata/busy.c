// cflags: -O1 -pthread -fno-omit-frame-pointer -fPIE -pie

// busy [PAGES [MS [STATUS]]] touches fresh pages, computes in a thread and exits
// with a status. With MS -1 it prints a line and computes until it is killed.
// It is both C and C++.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
namespace engine {
#endif
__attribute__((noinline)) void hot_loop(long n) {
	for (volatile long i = 0; i < n; i = i + 1)
		;
}
#ifdef __cplusplus
}
using namespace engine;
#endif

static void *compute(void *ms) {
	struct timespec t = {0, 0};
	if ((long)ms < 0 && (puts("running") < 0 || fflush(stdout)))
		exit(99);
	while ((long)ms < 0 || t.tv_sec * 1000 + t.tv_nsec / 1000000 < (long)ms) {
		hot_loop(1000000);
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	}
	return NULL;
}

int main(int argc, char **argv) {
	long pages = argc > 1 ? atol(argv[1]) : 0, size = getpagesize();
	char *p = (char *)mmap(NULL, pages * size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise(p, pages * size, MADV_NOHUGEPAGE);
	while (pages--)
		p[pages * size] = 1;
	pthread_t thread;
	if (argc > 2 && pthread_create(&thread, NULL, compute, (void *)atol(argv[2])) == 0)
		pthread_join(thread, NULL);
	return argc > 3 ? atoi(argv[3]) : 0;
}
