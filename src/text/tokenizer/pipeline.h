/* The one form that a tokenizer of either format is loaded into. Its parts are listed in the order they run. */
#ifndef HR_TEXT_TOKENIZER_PIPELINE_H
#define HR_TEXT_TOKENIZER_PIPELINE_H

#include "text/tokenizer.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/steps.h"

enum { HR_MAX_AFFIX = 8 };

/* Tokens that go before or after a text. */
typedef struct hr_affix {
    int32_t ids[HR_MAX_AFFIX];
    size_t count;
} hr_affix;

/* What decoding drops at the start of a text. */
typedef enum hr_opening {
    HR_OPENING_KEPT,
    HR_OPENING_DROP_SPACE,
    HR_OPENING_DROP_MARKS, /* every space mark in the first token */
} hr_opening;

/* How a token's spelling becomes bytes. */
typedef struct hr_decoding {
    bool byte_level;
    bool byte_tokens;   /* <0xNN> is that byte */
    bool spaced;        /* a space goes between tokens */
    char space_mark[5]; /* the character that stands for a space, or empty */
    hr_opening opening;
} hr_decoding;

struct hr_tokenizer {
    hr_vocabulary vocabulary;
    hr_added_set added;
    hr_steps normalizer;
    hr_added_set added_normalized; /* found in the normalised text, by their normalised spelling */
    hr_steps pre_tokenizer;
    hr_bpe bpe; /* words to tokens: the one part that WordPiece would replace */
    hr_affix before, after;
    hr_decoding decoding;
    int32_t bos, eos, unknown, padding; /* as the files name them, or HR_NO_TOKEN */
};

/* Each fills a tokenizer that is zeroed but for its ids, which are HR_NO_TOKEN. */
hr_status hr_tokenizer_read_gguf(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error);
hr_status hr_tokenizer_read_folder(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error);
/* The normalizer, pre_tokenizer, post_processor and decoder of a tokenizer.json. */
hr_status hr_tokenizer_read_stages(hr_tokenizer *tokenizer, const hr_json *root, hr_error *error);

/* An id outside the vocabulary is passed over: configs often keep the defaults of another model. */
void hr_tokenizer_mark_end(hr_tokenizer *tokenizer, int64_t id);

/* Empty for anything but a string. */
static inline hr_span hr_span_of_json(const hr_json *value)
{
    return hr_json_is(value, HR_JSON_STRING) ? (hr_span){value->string, value->count} : hr_span_of("");
}

/* 0 for anything of another kind. */
static inline size_t hr_count_of_json(const hr_json *value, hr_json_kind kind)
{
    return value != NULL && value->kind == kind ? value->count : 0;
}

#endif
