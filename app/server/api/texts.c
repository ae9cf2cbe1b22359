/* OpenAI's field of one or many texts. */
#include "server/api/texts.h"

#include "server/api/fields.h"

bool hr_api_texts_read(hr_job *job, const char *name, size_t most, hr_api_texts *texts)
{
    const hr_json *value = hr_json_get(job->body, name);
    const bool has_items = hr_json_is(value, HR_JSON_ARRAY) && value->count > 0;
    const bool is_list = has_items && (value->items[0].kind == HR_JSON_STRING || value->items[0].kind == HR_JSON_ARRAY);
    *texts = (hr_api_texts){name, is_list ? value->items : value, is_list ? value->count : 1, .is_list = is_list};
    if (!has_items && !hr_json_is(value, HR_JSON_STRING))
        return hr_field_refuse(job, value, name, "a string, or an array of strings, of tokens or of arrays of tokens");
    if (texts->count > most)
        return hr_job_refuse(job, 400, name, "%s has %zu texts, but a request may have %zu; send them in several", name,
                             texts->count, most);
    const hr_json_kind kind = texts->items[0].kind;
    texts->are_tokens = kind == HR_JSON_ARRAY;
    for (size_t i = 1; i < texts->count; i++)
        if (texts->items[i].kind != kind)
            return hr_field_check(job, &texts->items[i], hr_field_path("%s[%zu]", name, i).text, kind);
    return true;
}

bool hr_api_texts_tokens(hr_job *job, const hr_api_texts *texts, size_t index, const int32_t **tokens)
{
    const hr_field_name name =
        texts->is_list ? hr_field_path("%s[%zu]", texts->name, index) : hr_field_path("%s", texts->name);
    return hr_field_tokens(job, &texts->items[index], name.text, job->service->info.vocabulary, tokens);
}
