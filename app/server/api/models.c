/* GET /v1/models and /v1/models/ID. One object has the fields of OpenAI's, Anthropic's, vLLM's and llama.cpp's. */
#include <string.h>
#include <time.h>

#include "base/json_out.h"
#include "server/routes.h"

static void write_model(hr_bytes *out, const hr_service *service)
{
    const time_t started = (time_t)service->started;
    struct tm date = {0};
    char created[32] = "";
    gmtime_r(&started, &date);
    strftime(created, sizeof created, "%Y-%m-%dT%H:%M:%SZ", &date);

    hr_bytes_append_byte(out, '{');
    hr_json_put_text(out, "id", service->name);
    hr_json_put_text(out, "object", "model");
    hr_json_put_count(out, "created", (uint64_t)service->started);
    hr_json_put_text(out, "owned_by", "headrace");

    hr_json_put_text(out, "type", "model");
    hr_json_put_text(out, "display_name", service->name);
    hr_json_put_text(out, "created_at", created);
    hr_json_put_text(out, "lifecycle", "active");
    hr_json_put_count(out, "max_input_tokens", service->info.context);

    hr_json_put_count(out, "max_model_len", service->info.context);
    hr_json_put_text(out, "task", service->info.task);
    hr_bytes_printf(out, ", \"meta\": {\"n_ctx\": %zu, \"n_vocab\": %zu", service->info.context,
                    service->info.vocabulary);
    hr_json_put_count(out, "size", service->info.weight_bytes);
    hr_bytes_append_text(out, "}}");
}

static bool read_models(hr_job *job)
{
    const hr_service *service = job->service;
    hr_bytes *out = &job->out;
    if (job->operand == NULL) {
        hr_bytes_append_text(out, "{\"object\": \"list\", \"data\": [");
        write_model(out, service);
        hr_bytes_append_text(out, "], \"has_more\": false");
        hr_json_put_text(out, "first_id", service->name);
        hr_json_put_text(out, "last_id", service->name);
        hr_bytes_append_byte(out, '}');
        return true;
    }
    if (strcmp(job->operand, service->name) != 0) {
        job->fault.code = "model_not_found";
        return hr_job_refuse(job, 404, "model", "there is no model with that id; this server has %s", service->name);
    }
    write_model(out, service);
    return true;
}

const hr_route hr_route_models = {.read = read_models, .fail = hr_openai_fail};
