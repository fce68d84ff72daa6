// cflags: -g -O1 -fno-omit-frame-pointer
// Spins for 1.5 seconds of CPU time.
#include <time.h>

__attribute__((noinline)) void spin(void) {
	for (volatile int i = 0; i < 10000000; i++) {}
}

int main(void) {
	while (clock() < CLOCKS_PER_SEC * 3 / 2) spin();
}
