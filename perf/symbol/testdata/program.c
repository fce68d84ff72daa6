//go:build !guest

// Prints where its symbols are, then waits for its input to end.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

long table[5] = {1, 2, 3};
char zeroed[1 << 16];
__thread int per_thread;
static volatile int twin = 1;

static inline __attribute__((always_inline)) long leaf(long x) {
	static volatile long calls;
	calls++;
	return x * table[x & 3];
}

static inline __attribute__((always_inline)) long branch(long x) {
	if (__builtin_expect(x < 0, 0))
		abort();
	return leaf(x) + leaf(x + 1);
}

__attribute__((noinline)) long trunk(long n) {
	long sum = twin;
	for (long i = 0; i < n; i++)
		sum += branch(i ^ sum);
	return sum;
}

long unused(long n) { return branch(n) * branch(n + 7); }

int main(int argc, char **argv) {
	printf("%p %p %p %p\n", (void *)trunk, (void *)table, (void *)zeroed, (void *)stdin);
	fflush(stdout);
	char c;
	while (read(0, &c, 1) > 0)
		per_thread += trunk(argc);
	return zeroed[per_thread];
}
