/* From prompts to the choices that the engine runs, within the limits on one request. */
#include "server/api/choices.h"

#include <string.h>

#include "base/numbers.h"

bool hr_api_need_task(hr_job *job, const char *task)
{
    const char *own = job->service->info.task;
    if (strcmp(own, task) == 0)
        return true;
    const char *route = strcmp(own, "embed") == 0    ? "/v1/embeddings"
                        : strcmp(own, "rerank") == 0 ? "/v1/rerank"
                                                     : "/v1/chat/completions";
    return hr_job_refuse(job, 400, "model",
                         "%s was opened to %s, not to %s; use %s, or start a server with --task %s and a model for it",
                         job->service->name, own, task, route, task);
}

bool hr_api_prompt_take(hr_job *job, hr_prompt *made, hr_api_prompt *prompt)
{
    const int32_t *tokens = hr_prompt_tokens(made, &prompt->count);
    int32_t *copy = hr_arena_alloc(&job->arena, prompt->count + 1, sizeof *copy);
    if (copy != NULL && prompt->count > 0)
        memcpy(copy, tokens, prompt->count * sizeof *copy);
    hr_prompt_destroy(made);
    prompt->tokens = copy;
    return copy != NULL || hr_job_fail_memory(job);
}

bool hr_api_text_prompt(hr_job *job, const hr_json *text, const char *name, unsigned flags, hr_api_prompt *prompt)
{
    hr_prompt *made = NULL;
    hr_error error;
    if (hr_prompt_from_text(job->service->tokenizer, text->string, text->count, flags, &made, &error) != HR_OK)
        return hr_job_fail(job, name, &error);
    return hr_api_prompt_take(job, made, prompt);
}

/* Agents know this fault by its code or by the words "maximum context length", and then shorten their history. */
static bool refuse_length(hr_job *job, const char *name, const char *about, size_t count)
{
    job->fault.code = "context_length_exceeded";
    job->fault.prompt_count = count;
    return hr_job_refuse(
        job, 400, name, "the model's maximum context length is %zu tokens, but the prompt has %s%zu tokens; shorten it",
        job->service->info.context, about, count);
}

bool hr_api_may_fit(hr_job *job, const char *text, size_t length, const char *name)
{
    const size_t estimate = hr_tokenizer_overlong(job->service->tokenizer, text, length, job->service->info.context);
    return estimate == 0 || refuse_length(job, name, "about ", estimate);
}

static bool check_prompt(hr_job *job, const hr_api_prompt *prompt, const char *name)
{
    if (prompt->count == 0)
        return hr_job_refuse(job, 400, name, "%s gives no tokens to go on from; give some text", name);
    return prompt->count <= job->service->info.context || refuse_length(job, name, "", prompt->count);
}

/* A reply that is not streamed keeps its log probabilities until it ends, and so does one whose client is slow. */
static bool bound_logprobs(hr_job *job, size_t choices, size_t prompt_tokens, hr_sampling *sampling)
{
    if (!sampling->logprobs)
        return true;
    const size_t tokens = HR_API_MAX_LOGPROBS / (sampling->top_logprobs + 1);
    const size_t echoed = sampling->prompt_logprobs > 0 ? prompt_tokens : 0;
    if (echoed + choices > tokens)
        return hr_job_refuse(job, 400, "logprobs",
                             "a request may ask for %d log probabilities, and this one asks for %zu for each of %zu "
                             "echoed tokens; lower logprobs, or send fewer prompts at a time",
                             HR_API_MAX_LOGPROBS, sampling->top_logprobs + 1, echoed);
    const size_t most = (tokens - echoed) / choices;
    if (sampling->max_tokens > most)
        return hr_job_refuse(job, 400, "logprobs",
                             "a request may ask for %d log probabilities, and this one asks for %zu for each of %zu "
                             "tokens in %zu replies; ask for fewer, or for at most %zu tokens",
                             HR_API_MAX_LOGPROBS, sampling->top_logprobs + 1, sampling->max_tokens, choices, most);
    if (sampling->max_tokens == 0 && most < job->service->info.context)
        sampling->max_tokens = most;
    return true;
}

bool hr_api_choices(hr_job *job, const hr_api_prompt *prompts, size_t count, const char *name,
                    const hr_sampling *sampling, size_t n)
{
    const size_t total = hr_size_mul(count, n);
    if (total == 0 || total > HR_API_MAX_CHOICES)
        return hr_job_refuse(job, 400, "n", "%zu prompts with n = %zu make %zu replies; ask for 1 to %d in one request",
                             count, n, total, HR_API_MAX_CHOICES);
    size_t prompt_tokens = 0;
    for (size_t i = 0; i < count; i++) {
        if (!check_prompt(job, &prompts[i], name))
            return false;
        prompt_tokens += prompts[i].count * n;
    }
    hr_sampling own = *sampling;
    own.form = job->form;
    if (!bound_logprobs(job, total, prompt_tokens, &own))
        return false;
    job->choices = hr_arena_alloc(&job->arena, total, sizeof *job->choices);
    if (job->choices == NULL)
        return hr_job_fail_memory(job);
    job->choice_count = total;
    for (size_t i = 0; i < total; i++) {
        own.choice = i % n;
        job->choices[i] =
            (hr_choice){.prompt = prompts[i / n].tokens, .prompt_count = prompts[i / n].count, .sampling = own};
    }
    return true;
}
