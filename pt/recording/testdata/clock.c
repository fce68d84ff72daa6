// cflags: -O1 -Wl,--build-id -Wl,-z,now
//go:build amd64

// Runs code of its own, of the C library and of the vDSO.

#include <stdlib.h>
#include <time.h>

static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(void) {
	int v[] = {5, 3, 8, 1, 9, 2};
	qsort(v, 6, sizeof v[0], order);
	return time(0) == 0;
}
