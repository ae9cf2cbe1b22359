/* The way into the interpreter: a run that parses, and a run that renders. */
#include "text/jinja/jinja.h"

#include "text/jinja/interpreter.h"

typedef struct parse_job {
    const char *source;
    size_t length;
    hr_jinja *parsed;
} parse_job;

/* A copy with LF for every line end, and without the last one. */
static jinja_value copy_source(jinja_run *run, const char *source, size_t length)
{
    char *copy = hr_jinja_alloc(run, length, 1);
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        if (source[i] != '\r')
            copy[count++] = source[i];
        else if (i + 1 == length || source[i + 1] != '\n')
            copy[count++] = '\n';
    return hr_jinja_string(copy, count - (count && copy[count - 1] == '\n'), false);
}

static void parse(jinja_run *run, void *data)
{
    const parse_job *job = data;
    const size_t name_size = strlen(run->name) + 1;
    hr_jinja_grant(run, (uint64_t)job->length * JINJA_STEPS_FOR_BYTE);
    job->parsed->name = memcpy(hr_jinja_alloc(run, name_size, 1), run->name, name_size);
    job->parsed->body = hr_jinja_parse_source(run, copy_source(run, job->source, job->length));
    job->parsed->memory = run->block;
    run->block = NULL;
}

hr_status hr_jinja_parse(const char *source, size_t length, const char *name, hr_jinja *parsed, hr_error *error)
{
    *parsed = (hr_jinja){0};
    if (length > JINJA_MAX_SOURCE)
        return hr_fail(error, HR_ERROR_LIMIT, "%s: the template has %zu bytes, and the limit is %d", name, length,
                       JINJA_MAX_SOURCE);
    jinja_run run = {.name = name};
    const hr_status status = hr_jinja_protect(&run, parse, &(parse_job){source, length, parsed}, error);
    hr_jinja_finish(&run);
    return status;
}

void hr_jinja_free(hr_jinja *parsed)
{
    hr_jinja_free_blocks(parsed->memory);
    *parsed = (hr_jinja){0};
}

typedef struct render_job {
    const jinja_node *body;
    jinja_provider *provide;
    void *data;
    hr_bytes *text, *literal;
} render_job;

static void render(jinja_run *run, void *data)
{
    const render_job *job = data;
    jinja_dict *variables = hr_jinja_dict(run, 0).dict;
    job->provide(run, variables, job->data);
    run->variables = variables;
    hr_jinja_write_text(run, "", false); /* so that an empty result has its NUL */
    hr_jinja_execute(run, hr_jinja_scope(run, NULL), job->body);
    *job->text = run->text;
    *job->literal = run->literal;
    run->text = run->literal = (hr_bytes){0};
}

hr_status hr_jinja_render(const hr_jinja *parsed, jinja_provider *provide, void *data, hr_bytes *text,
                          hr_bytes *literal, hr_error *error)
{
    jinja_run run = {.name = parsed->name};
    const hr_status status =
        hr_jinja_protect(&run, render, &(render_job){parsed->body, provide, data, text, literal}, error);
    hr_jinja_finish(&run);
    return status;
}
