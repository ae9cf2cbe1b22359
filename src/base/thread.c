/* Starting a thread. By default macOS would give it 512 KiB of stack, and musl 128 KiB. */
#include "base/thread.h"

enum { STACK_BYTES = 8 << 20 }; /* what a main thread has, for which the limits on nesting were set */

int hr_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (failure != 0)
        return failure;
    failure = pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (failure == 0)
        failure = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return failure;
}
