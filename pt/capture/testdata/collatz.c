// cflags: -O1 -static -nostdlib -no-pie -fno-stack-protector
//go:build amd64 && !guest

// Takes the same few thousand branches at the same addresses in every run.
__attribute__((noinline)) static long step(long n) { return n % 2 ? 3 * n + 1 : n / 2; }

void _start(void) {
	for (long start = 1; start < 100; start++)
		for (volatile long n = start; n != 1;)
			n = step(n);
	__asm__ volatile("syscall" : : "a"(60), "D"(0));
}
