// A parser with a planted bug, which a blind fuzzer finds once in about 80 million tries.
#include <unistd.h>

void parse(const char *input, long size) {
	if (size >= 4 && input[0] == 'L' && input[1] == 'O' && input[2] == 'O' && input[3] == 'M')
		*(volatile int *)0 = 1;
}

int main(void) {
	char input[64];
	parse(input, read(0, input, sizeof input));
}
