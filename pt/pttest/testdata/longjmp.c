// cflags: -O1
//go:build amd64

// Returns that do not match the calls before them.

#include <setjmp.h>

#define KEEP __attribute__((noipa))

static jmp_buf out;
static volatile int unwound;

KEEP void dive(int n) {
	if (n == 0)
		longjmp(out, 1);
	dive(n - 1);
	unwound++;
}

// The stale calls of nest look just like the live ones.
KEEP int nest(int n) {
	if (n == 3 && setjmp(out))
		return 1;
	if (n == 0)
		dive(80);
	return nest(n - 1) + 1;
}

int main(void) {
	int sum = 0;
	for (int i = 4; i < 8; i++)
		sum += nest(i);
	return sum == 14 && !unwound ? 0 : 1;
}
