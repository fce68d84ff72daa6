//go:build !guest

// Needs no headers and no library, so it builds for any target and stays small.
volatile int sink;

static inline void store(int x) { sink = x * sink; }

void entry(int n) {
	while (n--)
		store(n);
}
