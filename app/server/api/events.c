/* Server-sent events, and the ids of calls. */
#include "server/api/events.h"

#include "base/numbers.h"

void hr_event_open(hr_bytes *out, const char *type)
{
    if (type != NULL)
        hr_bytes_printf(out, "event: %s\ndata: {\"type\": \"%s\"", type, type);
    else
        hr_bytes_append_text(out, "data: {");
}

void hr_event_close(hr_bytes *out)
{
    hr_bytes_append_text(out, "}\n\n");
}

hr_call_id hr_api_call_id(const hr_job *job, size_t choice, size_t call)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    uint64_t bits = 0;
    for (const char *c = job->id; *c != '\0'; c++)
        bits = hr_mix64(bits + (uint8_t)*c);
    bits = hr_mix64(hr_mix64(bits + choice) + call);
    hr_call_id id = {{0}};
    for (size_t i = 0; i + 1 < sizeof id.text; i++, bits /= sizeof digits - 1)
        id.text[i] = digits[bits % (sizeof digits - 1)];
    return id;
}
