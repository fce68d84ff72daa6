// cflags: -O1
//go:build amd64

// Signals that are handled and ignored, raised by faults, and that interrupt a
// system call and a loop.

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

static sigjmp_buf out;
static volatile int handled;
static char *page;
static int ends[2];

static void count(int sig) { handled++; }
static void escape(int sig) { handled++, siglongjmp(out, 1); }
static void mend(int sig) { handled++, mprotect(page, 4096, PROT_READ | PROT_WRITE); }
static void wake(int sig) { handled += write(ends[1], "", 1); }

static void alarm_soon(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, 0); }

int main(void) {
	signal(SIGUSR1, count);
	raise(SIGUSR1);
	signal(SIGUSR2, SIG_IGN);
	raise(SIGUSR2);

	signal(SIGTRAP, count);
	__asm__ volatile("int3");

	page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	signal(SIGSEGV, mend);
	*(volatile char *)page = 1; // runs again after the handler

	signal(SIGSEGV, escape);
	if (!sigsetjmp(out, 1))
		((void (*)(void))16)();

	char c;
	signal(SIGALRM, wake);
	if (pipe(ends) || (alarm_soon(), read(ends[0], &c, 1) != 1)) // restarted
		return 1;

	signal(SIGALRM, SIG_IGN);
	alarm_soon();
	usleep(40000); // restarted with no handler between
	setitimer(ITIMER_REAL, &(struct itimerval){0}, 0); // if it is late, it must not reach the next handler

	signal(SIGALRM, escape);
	if (!sigsetjmp(out, 1))
		for (alarm_soon();;)
			__asm__ volatile("nop");

	return handled == 6 ? 0 : 1;
}
