// cflags: -O1
//go:build amd64

// Calls of every kind, nested deeper than the processor's stack of 64.

#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

KEEP int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

KEEP int deep(int n) { return n ? deep(n - 1) + 1 : 0; }

KEEP int pick(int n, int x) {
	switch (n % 7) { // a jump table
	case 0: return x + 1;
	case 1: return x * 3;
	case 2: return x ^ 5;
	case 3: return x - 7;
	case 4: return x << 1;
	case 5: return x / 3;
	default: return x;
	}
}

KEEP int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(void) {
	int v[24];
	for (int i = 0; i < 24; i++)
		v[i] = pick(i, i * 37 % 24);
	qsort(v, 24, sizeof *v, order);
	return fib(10) == 55 && deep(150) == 150 && v[0] <= v[23] ? 0 : 1;
}
