// cflags: -O1 -g -fno-omit-frame-pointer
// Burns CPU time in burn: as many milliseconds as its argument says, or without end.
// It writes one byte when it starts to.
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

volatile unsigned long sink;

static inline __attribute__((always_inline)) void mix(void) {
	for (int i = 0; i < 1000000; i++)
		sink = sink * 31 + i;
}

__attribute__((noinline)) void burn(long ms) {
	while (ms == 0 || clock() < ms * (CLOCKS_PER_SEC / 1000))
		mix();
}

int main(int argc, char **argv) {
	if (write(1, "\n", 1) == 1)
		burn(argc > 1 ? atol(argv[1]) : 0);
	return 0;
}
