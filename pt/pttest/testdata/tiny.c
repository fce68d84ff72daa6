// cflags: -O1 -static -nostdlib -fno-pie -no-pie -fno-stack-protector
//go:build amd64

// A whole program in a few dozen instructions. It exits with the number of
// bytes at the start of its input that match "PT!".

static long sys(long number, long a, long b, long c) {
	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
	return number;
}

__attribute__((noipa)) int matching(const char *input) {
	int n = 0;
	while (n < 3 && input[n] == "PT!"[n])
		n++;
	return n;
}

void _start(void) {
	static char input[4];
	sys(0, 0, (long)input, 3);
	sys(231, matching(input), 0, 0);
}
