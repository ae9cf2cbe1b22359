/* Reading --schema, and making it a request's response_format. */
#include "cli/schema.h"

#include "base/file.h"
#include "base/json.h"
#include "cli/input.h"
#include "cli/output.h"

#include <string.h>

static hr_status read_text(const hr_cli_arguments *arguments, hr_cli_schema *schema, hr_bytes *text, hr_error *error)
{
    const char *given = arguments->schema;
    if (given[strspn(given, " \t\r\n")] == '{' && !hr_is_file(given)) {
        schema->name = "--schema";
        HR_TRY(hr_cli_check_text(schema->name, given, error));
        hr_bytes_append_text(text, given);
        return hr_bytes_status(text, error);
    }
    if (strcmp(given, "-") == 0 && !arguments->prompt && (!arguments->file || strcmp(arguments->file, "-") == 0))
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "standard input cannot hold both the schema and the prompt: give the prompt with -p or -f");
    schema->name = hr_cli_input_name(given);
    return hr_cli_read_file(given, text, error);
}

/* People also save a schema as OpenAI's API wraps it. Taken for a schema, the inner wrapper would allow anything. */
static hr_status wrap(hr_cli_schema *schema, const hr_bytes *text, const hr_json *json, hr_error *error)
{
    const hr_json *type = hr_json_get(json, "type");
    const bool is_format = hr_json_equals(type, "json_schema") || hr_json_equals(type, "json_object");
    const bool is_holder = !type && hr_json_is(hr_json_get(json, "schema"), HR_JSON_OBJECT) &&
                           !hr_json_get(json, "properties") && !hr_json_get(json, "$ref");
    if (json->kind != HR_JSON_OBJECT && json->kind != HR_JSON_BOOL)
        return hr_fail(error, HR_ERROR_FORMAT, "%s is no JSON Schema: that is an object, such as {\"type\": \"array\"}",
                       schema->name);
    hr_bytes_append_text(&schema->request, "{\"response_format\": ");
    if (!is_format)
        hr_bytes_printf(&schema->request, "{\"type\": \"json_schema\", \"%s\": ", is_holder ? "json_schema" : "schema");
    hr_bytes_append(&schema->request, text->data, text->length);
    hr_bytes_append_text(&schema->request, is_format ? "}" : "}}");
    return hr_bytes_status(&schema->request, error);
}

hr_status hr_cli_schema_read(const hr_cli_arguments *arguments, hr_cli_schema *schema, hr_error *error)
{
    if (!arguments->schema)
        return HR_OK;
    if (arguments->ignore_end)
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "--schema ends the reply with its JSON, so it cannot go with --ignore-eos");
    hr_bytes text = {0};
    const hr_json *json = NULL;
    hr_status status = read_text(arguments, schema, &text, error);
    if (status == HR_OK)
        status = hr_json_parse(arguments->arena, text.data, text.length, schema->name, &json, error);
    if (status == HR_OK)
        status = wrap(schema, &text, json, error);
    hr_bytes_free(&text);
    return status;
}

hr_status hr_cli_schema_bind(hr_cli_schema *schema, hr_cli_speaker *speaker, hr_error *error)
{
    if (!schema->name)
        return HR_OK;
    hr_error cause;
    const hr_status status =
        hr_reply_form_from_request(hr_model_tokenizer(speaker->model.model), speaker->chat, schema->request.data,
                                   schema->request.length, &schema->form, &cause);
    speaker->sampling.form = schema->form;
    if (status == HR_OK)
        return HR_OK;
    /* The user wrote no request, so the name of the file takes the place of the field's. */
    const char *field_end = cause.message + strcspn(cause.message, ": ");
    const bool has_field =
        strncmp(cause.message, "response_format", strlen("response_format")) == 0 && *field_end == ':';
    return hr_fail(error, status, "%s%s%s", schema->name, has_field ? "" : ": ", has_field ? field_end : cause.message);
}

void hr_cli_schema_report(const hr_cli_schema *schema, const hr_cli_reply *reply)
{
    static const char *const causes[] = {
        [HR_RUNNING] = "an interrupt",
        [HR_FINISH_STOP] = "--stop",
        [HR_FINISH_LENGTH] = "the limit on tokens; raise it with -n",
        [HR_FINISH_CONTEXT] = "the full context",
    };
    if (schema->form && reply->finish != HR_FINISH_END)
        hr_cli_note("The JSON may not be whole: the reply was cut short by %s.", causes[reply->finish]);
}

void hr_cli_schema_free(hr_cli_schema *schema)
{
    hr_reply_form_destroy(schema->form);
    hr_bytes_free(&schema->request);
}
