/* The fields of a request that say how its tokens are chosen. Each function reads the job's body. */
#ifndef HR_APP_SERVER_API_SAMPLING_H
#define HR_APP_SERVER_API_SAMPLING_H

#include "server/job.h"

enum { HR_API_MAX_TOP_LOGPROBS = 20 };

/* Starts from the server's defaults, and reads what every API spells alike: temperature, top_p, top_k, min_p, the
 * penalties, logit_bias, ignore_eos and seed, which is drawn if there is none. It refuses the samplers that we lack. */
bool hr_api_sampling(hr_job *job, hr_sampling *sampling);
/* The limit on the reply, under the API's own `name`. -1 is none. */
bool hr_api_max_tokens(hr_job *job, const char *name, hr_sampling *sampling);
/* A stop string, or an array of them. hr_choice.stop is an index into `sampling->stops`. */
bool hr_api_stops(hr_job *job, const char *name, hr_sampling *sampling);

#endif
