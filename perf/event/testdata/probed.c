// cflags: -O1 -fPIE -pie

// probed calls getppid in a function of its own seven times. It then exits from
// inside that function, which is so entered once more than it returns. The same
// goes for the kernel's handler of exit_group.
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noinline)) long call(long number) { return syscall(number, 0) + 1; }

int main(void) {
	for (int i = 0; i < 7; i++)
		call(SYS_getppid);
	return call(SYS_exit_group);
}
