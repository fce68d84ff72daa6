//go:build !guest

// A second file for program.c, with a local variable of the same name.
static volatile short twin = 2;

int other(void) { return twin; }
