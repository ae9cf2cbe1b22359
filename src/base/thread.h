/* Threads with the same stack on every system. */
#ifndef HR_BASE_THREAD_H
#define HR_BASE_THREAD_H

#include <pthread.h>

/* As pthread_create: it gives 0 or an errno. */
int hr_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
