/* The fields of a request that say how its tokens are chosen: OpenAI's, and those of llama.cpp and vLLM. */
#include "server/api/sampling.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os.h"
#include "server/api/fields.h"

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024 };

static const char use_filters[] = "leave it out, and use top_k, top_p or min_p";
static const char no_beams[] = "there is no beam search; leave it out";
/* Its default, which says no more than a request without the field does. */
static const char llama_cpp_samplers[] =
    "[\"penalties\", \"dry\", \"top_n_sigma\", \"top_k\", \"typ_p\", \"top_p\", \"min_p\", \"xtc\", \"temperature\"]";

static const hr_unsupported absent_samplers[] = {
    {"mirostat", "0", use_filters},
    {"typical_p", "1", use_filters},
    {"tfs_z", "1", use_filters},
    {"top_a", "0", use_filters},
    {"top_n_sigma", "-1|0", use_filters},
    {"xtc_probability", "0", use_filters},
    {"min_keep", "0|1", "a filter keeps the best token at least; leave it out"},
    {"samplers", llama_cpp_samplers, "the order is fixed: penalties, temperature, top_k, top_p, min_p; leave it out"},
    {"dynatemp_range", "0", "leave it out, and use temperature"},
    {"dry_multiplier", "0", "leave it out, and use repeat_penalty"},
    {"use_beam_search", "false", no_beams},
    {"length_penalty", "1", no_beams},
    {"min_tokens", "0", "leave it out, or use ignore_eos"},
    {"stop_token_ids", "[]", "give the text in stop"},
    {"include_stop_str_in_output", "false", "a reply ends before its stop string"},
    {"allowed_token_ids", "[]", "use logit_bias"},
    {"bad_words", "[]", "use logit_bias"},
    {"truncate_prompt_tokens", NULL, "a prompt is never cut; shorten it"},
    {"prompt_logprobs", NULL, "use echo and logprobs in /v1/completions"},
    {"n_probs", "0", "use logprobs"},
    {"post_sampling_probs", "false", "log probabilities are the model's own, before any filter"},
    {"adaptive_target", "-1", use_filters},
    {"t_max_predict_ms", "-1|0", "a reply never depends on time; limit its tokens"},
    {"n_indent", "0", "use stop"},
    {"n_cmpl", "1", "use n"},
    {"logits_processors", "[]", "use logit_bias"},
    {"prompt_embeds", NULL, "a prompt is text or tokens"},
    {"cache_salt", NULL, "all clients share one prefix cache; leave it out, or give each its own server"},
    {"lora", "[]", "adapters are chosen when the server starts"},
};

static bool read_seed(hr_job *job, hr_sampling *sampling)
{
    const hr_json *value = hr_json_get(job->body, "seed");
    int64_t seed = -1;
    if (!hr_field_integer(job, job->body, "seed", INT64_MIN, INT64_MAX, &seed))
        return false;
    if (hr_json_is(value, HR_JSON_LONG)) {
        errno = 0;
        sampling->seed = strtoull(value->string, NULL, 10);
        if (errno != 0 || seed < 0)
            return hr_field_refuse(job, value, "seed", "an integer of at most 64 bits");
    } else if (seed != -1) {
        sampling->seed = (uint64_t)seed;
    } else if (value != NULL || (sampling->seed == 0 && !sampling->use_seed)) {
        /* Drawn here, so that all the choices share it, and short enough for any client to send back. */
        sampling->seed = hr_entropy() & INT32_MAX;
    }
    sampling->use_seed = true;
    return true;
}

/* An object's key is an id in digits. */
static int64_t id_of(const hr_json *token)
{
    if (token->kind != HR_JSON_STRING)
        return hr_json_integer(token, -1);
    const bool is_digits = token->count > 0 && token->count < 11 && strspn(token->string, "0123456789") == token->count;
    return is_digits ? strtoll(token->string, NULL, 10) : -1;
}

static bool read_bias(hr_job *job, const hr_json *token, const hr_json *amount, hr_logit_bias *bias)
{
    const size_t vocabulary = job->service->info.vocabulary;
    const int64_t id = id_of(token);
    if (id < 0 || (uint64_t)id >= vocabulary)
        return hr_job_refuse(job, 400, "logit_bias",
                             "logit_bias must name each token by its id, from 0 to %zu; /tokenize gives the ids",
                             vocabulary - 1);
    const double number = hr_json_bool(amount, true) ? hr_json_number(amount, NAN) : -INFINITY;
    if (!(number <= FLT_MAX))
        return hr_job_refuse(job, 400, "logit_bias",
                             "logit_bias must give token %d a finite number, or false to forbid it", (int)id);
    *bias = (hr_logit_bias){(int32_t)id, number < -FLT_MAX ? -INFINITY : (float)number};
    return true;
}

/* OpenAI's object, or llama.cpp's array of pairs. They go after the tokens that the model itself suppresses. */
static bool read_biases(hr_job *job, hr_sampling *sampling)
{
    static const char wanted[] = "an object of token ids and biases, or an array of such pairs";
    const hr_json *given = hr_json_get(job->body, "logit_bias");
    if (given == NULL)
        return true;
    if (given->kind != HR_JSON_OBJECT && given->kind != HR_JSON_ARRAY)
        return hr_field_refuse(job, given, "logit_bias", wanted);
    if (given->count > job->service->info.vocabulary)
        return hr_job_refuse(job, 400, "logit_bias", "logit_bias has %u entries, but the model has only %zu tokens",
                             given->count, job->service->info.vocabulary);
    hr_logit_bias *biases = hr_arena_alloc(&job->arena, sampling->bias_count + given->count + 1, sizeof *biases);
    if (biases == NULL)
        return hr_job_fail_memory(job);
    for (size_t i = 0; i < sampling->bias_count; i++)
        biases[i] = sampling->biases[i];
    sampling->biases = biases;
    for (size_t i = 0; i < given->count; i++) {
        const hr_json *pair = given->kind == HR_JSON_ARRAY ? &given->items[i] : NULL;
        if (pair != NULL && (pair->kind != HR_JSON_ARRAY || pair->count != 2))
            return hr_field_refuse(job, given, "logit_bias", wanted);
        if (!read_bias(job, pair != NULL ? &pair->items[0] : &given->members[i].key,
                       pair != NULL ? &pair->items[1] : &given->members[i].value, &biases[sampling->bias_count++]))
            return false;
    }
    return true;
}

static bool read_filters(hr_job *job, hr_sampling *sampling)
{
    const hr_json *body = job->body;
    int64_t top_k = (int64_t)sampling->top_k;
    if (!hr_field_integer(job, body, "top_k", -1, INT64_MAX, &top_k))
        return false;
    sampling->top_k = top_k > 0 ? (size_t)top_k : 0;
    sampling->use_top_p |= hr_json_get(body, "top_p") != NULL;
    return hr_field_number(job, body, "temperature", 0, FLT_MAX, &sampling->temperature) &&
           hr_field_number(job, body, "top_p", 0, 1, &sampling->top_p) &&
           hr_field_number(job, body, "min_p", 0, 1, &sampling->min_p);
}

static bool read_penalties(hr_job *job, hr_sampling *sampling)
{
    const hr_json *body = job->body;
    return hr_field_number(job, body, "presence_penalty", -2, 2, &sampling->presence_penalty) &&
           hr_field_number(job, body, "frequency_penalty", -2, 2, &sampling->frequency_penalty) &&
           hr_field_number(job, body, "repetition_penalty", 0, FLT_MAX, &sampling->repeat_penalty) &&
           hr_field_number(job, body, "repeat_penalty", 0, FLT_MAX, &sampling->repeat_penalty);
}

bool hr_api_sampling(hr_job *job, hr_sampling *sampling)
{
    *sampling = job->service->sampling;
    return hr_fields_unsupported(job, job->body, absent_samplers, HR_COUNT(absent_samplers)) &&
           read_filters(job, sampling) && read_penalties(job, sampling) && read_seed(job, sampling) &&
           read_biases(job, sampling) && hr_field_bool(job, job->body, "ignore_eos", &sampling->ignore_end);
}

bool hr_api_max_tokens(hr_job *job, const char *name, hr_sampling *sampling)
{
    const hr_json *value = hr_json_get(job->body, name);
    int64_t most = 0;
    if (value == NULL)
        return true;
    if (!hr_field_integer(job, job->body, name, -1, INT64_MAX, &most) || most == 0)
        return hr_field_refuse(job, value, name, "an integer from 1 up, or -1 for no limit");
    sampling->max_tokens = most < 0 ? 0 : hr_min((size_t)most, job->service->info.context);
    return true;
}

bool hr_api_stops(hr_job *job, const char *name, hr_sampling *sampling)
{
    const hr_json *given = hr_json_get(job->body, name);
    if (given == NULL)
        return true;
    const bool is_array = given->kind == HR_JSON_ARRAY;
    const size_t count = is_array ? given->count : 1;
    if (is_array ? count > MAX_STOPS : given->kind != HR_JSON_STRING)
        return hr_field_refuse(job, given, name, hr_field_path("a string, or an array of at most %d", MAX_STOPS).text);
    const char **stops = hr_arena_alloc(&job->arena, count + 1, sizeof *stops);
    if (stops == NULL)
        return hr_job_fail_memory(job);
    sampling->stops = stops;
    sampling->stop_count = 0;
    for (size_t i = 0; i < count; i++) {
        const hr_json *stop = is_array ? &given->items[i] : given;
        if (stop->kind != HR_JSON_STRING || stop->count > MAX_STOP_BYTES || strlen(stop->string) != stop->count)
            return hr_field_refuse(job, stop, is_array ? hr_field_path("%s[%zu]", name, i).text : name,
                                   hr_field_path("a string of at most %d bytes, with no NUL", MAX_STOP_BYTES).text);
        /* Forms send an empty box as an empty string. */
        if (stop->count > 0)
            stops[sampling->stop_count++] = stop->string;
    }
    return true;
}
