/* A tokenizer's life, and what it knows of single tokens. The work is in tokenizer/; start at pipeline.h. */
#include "text/tokenizer.h"

#include <stdlib.h>

#include "text/grammar/token_index.h"
#include "text/tokenizer/conventions.h"

void hr_tokenizer_mark_end(hr_tokenizer *tokenizer, int64_t id)
{
    if (hr_vocabulary_has(&tokenizer->vocabulary, id))
        tokenizer->vocabulary.tokens[id].ends_reply = true;
}

hr_status hr_tokenizer_load(const hr_source *source, hr_tokenizer **tokenizer, hr_error *error)
{
    *tokenizer = NULL;
    hr_tokenizer *loaded = calloc(1, sizeof *loaded);
    if (loaded == NULL || pthread_mutex_init(&loaded->index_lock, NULL) != 0) {
        free(loaded);
        return hr_fail_memory(error);
    }
    loaded->bos = loaded->eos = loaded->unknown = loaded->padding = loaded->bpe.unknown = HR_NO_TOKEN;
    const hr_status status = source->format == HR_FORMAT_GGUF ? hr_tokenizer_read_gguf(loaded, source, error)
                                                              : hr_tokenizer_read_folder(loaded, source, error);
    if (status != HR_OK) {
        hr_tokenizer_free(loaded);
        return status;
    }
    hr_tokenizer_mark_end(loaded, loaded->eos);
    hr_apply_conventions(loaded);
    *tokenizer = loaded;
    return HR_OK;
}

void hr_tokenizer_free(hr_tokenizer *tokenizer)
{
    if (tokenizer == NULL)
        return;
    hr_vocabulary_close(&tokenizer->vocabulary);
    hr_added_close(&tokenizer->added);
    hr_added_close(&tokenizer->added_normalized);
    hr_steps_close(&tokenizer->normalizer);
    hr_steps_close(&tokenizer->pre_tokenizer);
    free(tokenizer->bpe.scores);
    hr_token_index_destroy(tokenizer->index);
    pthread_mutex_destroy(&tokenizer->index_lock);
    free(tokenizer);
}

size_t hr_tokenizer_count(const hr_tokenizer *tokenizer)
{
    return tokenizer->vocabulary.count;
}

bool hr_tokenizer_is_control(const hr_tokenizer *tokenizer, int32_t token)
{
    return hr_vocabulary_has(&tokenizer->vocabulary, token) &&
           hr_kind_is_control(tokenizer->vocabulary.tokens[token].kind);
}

bool hr_tokenizer_is_end(const hr_tokenizer *tokenizer, int32_t token)
{
    return hr_vocabulary_has(&tokenizer->vocabulary, token) && tokenizer->vocabulary.tokens[token].ends_reply;
}

bool hr_tokenizer_ends_message(const hr_tokenizer *tokenizer, int32_t token)
{
    return hr_tokenizer_is_end(tokenizer, token) ||
           (tokenizer->has_channels && hr_tokenizer_is_control(tokenizer, token) &&
            hr_span_is(hr_vocabulary_spelling(&tokenizer->vocabulary, token), "<|end|>"));
}
