// cflags: -shared -fPIC
// Stands in for a GPU library.
int cuInit(unsigned flags) { return 0; }
