/* The routes that are jobs. The transport's table gives each its method and path. */
#ifndef HR_APP_SERVER_ROUTES_H
#define HR_APP_SERVER_ROUTES_H

#include "server/job.h"

/* OpenAI's. With an operand, hr_route_models gives one model. */
extern const hr_route hr_route_chat, hr_route_completions, hr_route_embeddings, hr_route_models;
extern const hr_route hr_route_responses, hr_route_response_get, hr_route_response_delete;
/* Anthropic's. */
extern const hr_route hr_route_messages, hr_route_count_tokens;
/* As llama.cpp and vLLM have them. */
extern const hr_route hr_route_rerank, hr_route_tokenize, hr_route_detokenize;

/* OpenAI's form of error, which is also that of a request with no route. */
void hr_openai_fail(hr_job *job);

#endif
