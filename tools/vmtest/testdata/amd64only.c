// cflags: -O1
//go:build amd64

int main(void) { __asm__("xor %eax, %eax"); }
