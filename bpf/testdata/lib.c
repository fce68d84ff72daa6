// cflags: -shared -fPIC
// A library that tests copy under many names.
int answer(void) { return 42; }
