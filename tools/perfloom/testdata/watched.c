// cflags: -g -O1 -fPIE -pie -pthread
// Four threads store to a variable 250 times each. An argument picks another script.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

volatile long counter;
char *rest;
char big[64];

__attribute__((noinline)) void set_even(long n) { counter = n; }
__attribute__((noinline)) void set_odd(long n) { counter = -n; }

static inline __attribute__((always_inline)) void set_inline(void) { counter = 1; }

static void *worker(void *unused) {
	for (long i = 0; i < 250; i++) (i % 2 ? set_odd : set_even)(i);
	return unused;
}

int main(int argc, char **argv) {
	if (argc > 1 && strcmp(argv[1], "blocked") == 0) { // three stores with signals blocked
		sigset_t all;
		sigfillset(&all);
		sigprocmask(SIG_BLOCK, &all, NULL);
		for (long i = 0; i < 3; i++) set_even(i);
		sigprocmask(SIG_UNBLOCK, &all, NULL);
		return 3;
	}
	if (argc > 1 && strcmp(argv[1], "inline") == 0) {
		set_inline();
		return 3;
	}
	if (argc > 1) { // libc stores to another variable, and an exec follows
		strtod("1x", &rest);
		execl(argv[0], argv[0], NULL);
	}
	pthread_t ids[4];
	for (int i = 0; i < 4; i++) pthread_create(&ids[i], NULL, worker, NULL);
	for (int i = 0; i < 4; i++) pthread_join(ids[i], NULL);
	printf("%p\n", (void *)&counter);
	return 3;
}
