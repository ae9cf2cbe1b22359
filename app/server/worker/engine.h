/* The thread that owns the model. */
#ifndef HR_APP_SERVER_WORKER_ENGINE_H
#define HR_APP_SERVER_WORKER_ENGINE_H

#include "server/worker/ticket.h"

typedef struct hr_engine hr_engine;

/* NULL if memory ran out. */
hr_engine *hr_engine_create(hr_worker *worker);
/* Closes its sequences. The thread has ended, or never began. It accepts NULL. */
void hr_engine_destroy(hr_engine *engine);
/* The thread's function. It returns once the worker is stopping. */
void *hr_engine_run(void *user);

#endif
