// cflags: -O1 -fno-omit-frame-pointer -pthread -no-pie
//
// Spins in two threads, for the number of milliseconds of CPU time given.
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static long budget;

__attribute__((noinline)) void *spin(void *arg) {
	struct timespec t;
	do {
		for (volatile int i = 0; i < 100000; i++) {
		}
		for (int i = 0; i < 2000; i++) // so that every run has samples in the vDSO
			clock_gettime(CLOCK_MONOTONIC, &t);
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	} while (t.tv_sec * 1000 + t.tv_nsec / 1000000 < budget);
	return arg;
}

int main(int argc, char **argv) {
	pthread_t other;
	budget = argc > 1 ? atol(argv[1]) / 2 : 20;
	pthread_create(&other, 0, spin, 0);
	spin(0);
	return pthread_join(other, 0);
}
