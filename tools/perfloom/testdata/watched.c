// cflags: -g -O1 -fPIE -pie -pthread
// Four threads store to a variable 250 times each. With an argument, libc stores to another.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

volatile long counter;
char *rest;
char big[64];

__attribute__((noinline)) void set_even(long n) { counter = n; }
__attribute__((noinline)) void set_odd(long n) { counter = -n; }

static void *worker(void *unused) {
	for (long i = 0; i < 250; i++) (i % 2 ? set_odd : set_even)(i);
	return unused;
}

int main(int argc, char **argv) {
	if (argc > 1) {
		strtod("1x", &rest);
		execl(argv[0], argv[0], NULL);
	}
	pthread_t ids[4];
	for (int i = 0; i < 4; i++) pthread_create(&ids[i], NULL, worker, NULL);
	for (int i = 0; i < 4; i++) pthread_join(ids[i], NULL);
	printf("%p\n", (void *)&counter);
	return 3;
}
