// cflags: -O1 -fPIE -pie -pthread
// stores THREADS COUNT [MODE]: each thread stores to a variable COUNT times.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

volatile long watched, other;
static long count;
static volatile sig_atomic_t handled;

__attribute__((noinline)) void store(long value) { watched = value; }

static void *worker(void *unused) {
	for (long i = 0; i < count; i++) {
		store(i);
		other = i;
	}
	return unused;
}

static void on_signal(int sig) { handled = sig; }

// A periodic timer would leave no time for anything else where a signal takes a period to deliver.
static void on_alarm(int sig) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1000}}, NULL); }

int main(int argc, char **argv) {
	int threads = atoi(argv[1]);
	const char *mode = argc > 3 ? argv[3] : "";
	count = atol(argv[2]);

	if (!strcmp(mode, "trap")) { // its own SIGTRAP must reach it
		signal(SIGTRAP, on_signal);
		raise(SIGTRAP);
		if (handled != SIGTRAP) return 1;
	} else if (!strcmp(mode, "main")) {
		return worker(NULL), 7;
	} else if (!strcmp(mode, "stop")) {
		raise(SIGSTOP);
	} else if (!strcmp(mode, "timer")) {
		signal(SIGALRM, on_alarm);
		raise(SIGALRM);
	} else if (!strcmp(mode, "fork")) { // a child's stores must not kill it
		int status;
		if (fork() == 0) return worker(NULL), 0;
		if (wait(&status) < 0 || status != 0) return 1;
	}

	pthread_t ids[threads];
	for (int i = 0; i < threads; i++) pthread_create(&ids[i], NULL, worker, NULL);
	for (int i = 0; i < threads; i++) pthread_join(ids[i], NULL);
	return 7;
}
