/* Whether a template reads content as a list of parts shows only in what it renders, so we try it on a short
 * conversation in which one message has two parts. */
#include "text/chat_request.h"

#include <stdio.h>
#include <string.h>

#define USER "{\"role\":\"user\",\"content\":\"a\"}"
#define CALL "{\"id\":\"call00001\",\"type\":\"function\",\"function\":{\"name\":\"f\",\"arguments\":{}}}"
#define CALLER "{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[" CALL "]}"

#define FIRST "FIRST_PROBE"
#define SECOND "SECOND_PROBE"
#define UNREAD "UNREAD_PROBE" /* in a field that shows only if the list is dumped whole */
#define PARTS \
    "[{\"type\":\"text\",\"text\":\"" FIRST "\",\"x\":\"" UNREAD "\"},{\"type\":\"text\",\"text\":\"" SECOND "\"}]"

typedef struct probe {
    const char *role;
    const char *before, *fields, *after; /* the messages before it, its other fields, and the messages after it */
} probe;

static const probe probes[] = {
    {"system", "", "", "," USER},
    {"developer", "", "", "," USER},
    {"user", "", "", ""},
    {"assistant", USER ",", "", "," USER},
    {"tool", USER "," CALLER ",", "\"tool_call_id\":\"call00001\",\"name\":\"f\",", ""},
};

/* The request with other messages, since the template may need the rest of it, such as its tools. */
static bool make_body(const hr_json *original, const probe *trial, hr_arena *arena, hr_json *body)
{
    char text[800];
    const int length = snprintf(text, sizeof text, "{\"messages\":[%s{\"role\":\"%s\",%s\"content\":" PARTS "}%s]}",
                                trial->before, trial->role, trial->fields, trial->after);
    const hr_json *parsed;
    hr_json_member *members = hr_arena_alloc(arena, (size_t)original->count + 1, sizeof *members);
    if (!members || hr_json_parse(arena, text, (size_t)length, "probe", &parsed, NULL) != HR_OK)
        return false;
    memcpy(members, original->members, original->count * sizeof *members);
    members[original->count] = parsed->members[0]; /* the last of a repeated key counts */
    *body = (hr_json){.kind = HR_JSON_OBJECT, .count = original->count + 1, .members = members};
    return true;
}

static bool passes(const hr_chat_request *original, const probe *trial)
{
    hr_json body;
    hr_chat_request request = {.body = &body, .tokens = original->tokens, .probed = ~0U, .takes_parts = ~0U};
    hr_bytes text = {0}, literal = {0};
    const bool passed = make_body(original->body, trial, &request.arena, &body) &&
                        hr_jinja_render(original->jinja, hr_chat_variables, &request, &text, &literal, NULL) == HR_OK &&
                        strstr(text.data, FIRST) && strstr(text.data, SECOND) && !strstr(text.data, UNREAD);
    hr_bytes_free(&text);
    hr_bytes_free(&literal);
    hr_arena_free(&request.arena);
    return passed;
}

bool hr_chat_takes_parts(hr_chat_request *request, const char *role)
{
    for (unsigned i = 0; i < sizeof probes / sizeof *probes; i++) {
        const unsigned bit = 1U << i;
        if (strcmp(probes[i].role, role) != 0)
            continue;
        if (!(request->probed & bit) && passes(request, &probes[i]))
            request->takes_parts |= bit;
        request->probed |= bit;
        return request->takes_parts & bit;
    }
    return false;
}
