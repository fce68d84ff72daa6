// cflags: -O1 -pthread
//go:build amd64

// The ways in which a program can go, chosen by its first argument.

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int calls;

__attribute__((noipa)) void *leaf(void *arg) { return calls++, arg; }

static int emit(char *at, char result) {
	memcpy(at, (char[]){0xb8, result, 0, 0, 0, 0xc3}, 6); // mov $result, %eax; ret
	return ((int (*)(void))at)();
}

int main(int argc, char **argv) {
	char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_t thread;
	int status;
	switch (argv[1][0]) {
	case 'a': // adds code
		return emit(code, 1) + emit(code + 16, 2);
	case 'r': // replaces code
		return emit(code, 1) + emit(code, 2);
	case 'c': // crashes
		__builtin_trap();
	case 'k': // is killed
		kill(getpid(), SIGKILL);
	case 's': // stops itself
		return raise(SIGSTOP);
	case 'e': // execs
		return execv(argv[2], argv + 2);
	case 'w': // says that it runs, and waits
		return write(1, "\n", 1) + pause();
	case 'l': // loops
		for (;;)
			leaf(0);
	case 'f': // forks and starts a thread; only three calls are its own
		leaf(0);
		if (!fork())
			_exit(leaf(0) != 0);
		leaf(0);
		pthread_create(&thread, 0, leaf, 0);
		pthread_join(thread, 0);
		leaf(0);
		return wait(&status) < 0 || status || calls != 4;
	}
	return 100;
}
