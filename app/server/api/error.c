/* OpenAI's form of error. */
#include "base/json_out.h"
#include "server/api/events.h"
#include "server/routes.h"

static const char *type_of(int status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 429:
        return "rate_limit_error";
    default:
        return status < 500 ? "invalid_request_error" : "server_error";
    }
}

void hr_openai_fail(hr_job *job)
{
    const hr_fault *fault = &job->fault;
    hr_bytes *out = &job->out;
    if (job->is_open) {
        hr_event_open(out, NULL);
    } else {
        hr_bytes_free(out);
        hr_bytes_append_byte(out, '{');
    }
    hr_json_put_raw(out, "error", "{");
    hr_json_put_text(out, "message", fault->message);
    hr_json_put_text(out, "type", type_of(fault->status));
    hr_json_put_text(out, "param", fault->param[0] != '\0' ? fault->param : NULL);
    hr_json_put_text(out, "code", fault->code);
    hr_bytes_append_byte(out, '}');
    if (job->is_open)
        hr_event_close(out);
    else
        hr_bytes_append_byte(out, '}');
}
