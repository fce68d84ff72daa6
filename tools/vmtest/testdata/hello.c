// cflags: -O1 -fPIE -pie -pthread
// Needs the loader, dlopen and threads, as the programs of other packages do.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void *load(void *name) { pthread_exit(dlopen(name, RTLD_NOW)); }

int main(void)
{
	pthread_t thread;
	void *handle = NULL;
	if (pthread_create(&thread, NULL, load, "libm.so.6") || pthread_join(thread, &handle) || !handle)
		return 1;
	puts("hello");
	return 0;
}
