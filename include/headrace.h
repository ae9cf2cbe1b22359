/* The engine: load a model, turn text into a prompt, and generate or embed. examples/ shows the short way.
 *
 * A `path` is a GGUF file (any one of its shards), a Hugging Face folder, or a file inside such a folder.
 * Text is UTF-8. The library never prints, aborts or exits. Tokenizers, templates and prompts never change,
 * so threads may share them; one thread at a time may use a model and its sequences. Every close and
 * destroy function accepts NULL. */
#ifndef HEADRACE_H
#define HEADRACE_H

#include "headrace_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_tokenizer hr_tokenizer;
typedef struct hr_template hr_template;     /* a chat template */
typedef struct hr_prompt hr_prompt;         /* a text and its tokens */
typedef struct hr_reply_form hr_reply_form; /* the form of the replies to one request */
typedef struct hr_model hr_model;
typedef struct hr_sequence hr_sequence; /* one text that a model reads and continues */

/* Frees a string that the library returned as `char *`. */
HR_API void hr_free(void *memory);

/* Tokenizers, templates and prompts */

/* Opens a model's tokenizer alone. `path` may also be a vocabulary-only GGUF file or a tokenizer.json. */
HR_API hr_status hr_tokenizer_open(const char *path, hr_tokenizer **tokenizer, hr_error *error);
HR_API void hr_tokenizer_close(hr_tokenizer *tokenizer);
HR_API size_t hr_tokenizer_size(const hr_tokenizer *tokenizer);
/* The text of `tokens`, special ones included, as valid UTF-8. `length` may be NULL. Free with hr_free. */
HR_API hr_status hr_tokenizer_decode(const hr_tokenizer *tokenizer, const int32_t *tokens, size_t count, char **text,
                                     size_t *length, hr_error *error);

/* Likewise the bytes that one token stands for inside a text, which need not be whole characters. */
HR_API hr_status hr_tokenizer_bytes(const hr_tokenizer *tokenizer, int32_t token, char **bytes, size_t *length,
                                    hr_error *error);
/* Tells that a huge text cannot fit `context` tokens, without the time and memory that all of its own would take. It
 * then gives an estimate of them. With 0 the text may or may not fit, and its prompt's count decides. */
HR_API size_t hr_tokenizer_overlong(const hr_tokenizer *tokenizer, const char *text, size_t length, size_t context);

/* Opens a model's chat template, or a Jinja file. With `model_path` given too, a Jinja file sees that model's
 * special tokens (bos_token and so on); otherwise pass NULL. */
HR_API hr_status hr_template_open(const char *path, const char *model_path, hr_template **chat, hr_error *error);
HR_API void hr_template_close(hr_template *chat);

enum {
    HR_ADD_SPECIAL = 1,   /* add what the tokenizer adds, such as BOS, unless the text starts with it */
    HR_PARSE_SPECIAL = 2, /* the spelling of a control token becomes that token */
};
HR_API hr_status hr_prompt_from_text(const hr_tokenizer *tokenizer, const char *text, size_t length, unsigned flags,
                                     hr_prompt **prompt, hr_error *error);
/* Renders a chat-completions body: `messages`, and optionally `tools`, `add_generation_prompt` (default true) and
 * `chat_template_kwargs`. A control token spelled in a message stays text. With `tokenizer` NULL the prompt has
 * its text and no tokens.
 *
 * A server adds `"adapt": true` as the last member of each body, for this function and for hr_reply_form_from_request.
 * What the API promises and the template lacks is then made up for: `tools` that it cannot show are described in the
 * system message, `developer` becomes `system`, `reasoning_effort` sets its switch, and ids of calls take the shape
 * that it demands. And nothing in `chat_template_kwargs` can spell a control token. */
HR_API hr_status hr_prompt_from_request(const hr_tokenizer *tokenizer, const hr_template *chat, const char *json,
                                        size_t length, hr_prompt **prompt, hr_error *error);
HR_API void hr_prompt_destroy(hr_prompt *prompt);
HR_API const char *hr_prompt_text(const hr_prompt *prompt, size_t *length);
HR_API const int32_t *hr_prompt_tokens(const hr_prompt *prompt, size_t *count);

/* Reads `tools`, `tool_choice`, `parallel_tool_calls` and `response_format` from a chat-completions body, all optional.
 * A reply with a form is held to them, and comes split into reasoning, answer and calls, as `chat` writes those.
 * With `chat` NULL it is all answer. The tokenizer outlives the form, and the form its replies. Any thread may make
 * one; it then serves the sequences of one model at a time. */
HR_API hr_status hr_reply_form_from_request(const hr_tokenizer *tokenizer, const hr_template *chat, const char *json,
                                            size_t length, hr_reply_form **form, hr_error *error);
HR_API void hr_reply_form_destroy(hr_reply_form *form);

/* Models */

typedef struct hr_lora {
    const char *path; /* a PEFT folder or a GGUF file */
    float scale;      /* multiplies the adapter's own; 0 means 1, unless `use_scale` is set */
    bool use_scale;
} hr_lora;

typedef struct hr_model_options {
    size_t size;
    const char *device; /* as in hr_device_options */
    size_t threads;     /* likewise */
    size_t context;     /* most tokens in a sequence; default: the model's own. Memory is taken as it is used */
    size_t batch;       /* most tokens in a step; default 512, or 2,048 on a Hopper card with room to spare */
    hr_precision precision;
    const char *quantize; /* a type as in hr_quantize_options, given to an unquantised model as it loads; or NULL */
    const hr_lora *loras; /* adapters, which add up */
    size_t lora_count;
    /* "generate", "embed" or "rerank". By default a model generates if it can, and otherwise does what it is for. */
    const char *task;
    const char *pooling; /* "mean", "cls" or "last": to embed with this, whatever the model declares; or NULL */
    /* Most bytes in the KV cache; by default, most of what the device has left. Past it, sequences at rest give up
     * their pages, and then the replies that started last wait, to be computed again to the same bits. */
    uint64_t kv_limit;
    const char *kv; /* the cache's type: "q8", "f16" or "f32"; by default f16 at HR_FAST and f32 at HR_EXACT */
    /* Speculation, which changes no result: "none", "ngram", the path of a small model with the same vocabulary, or
     * "auto", which is n-grams on the CPU and CUDA. A step may then give a reply several pieces. NULL is "auto" in
     * hr_sequence_next, and "none" in hr_model_step. */
    const char *draft;
    uint64_t gpu_memory; /* most bytes that the model takes of a GPU, with the driver's; by default, what is free */
    /* What the CPU takes from a GPU, which decides the bits: "whole" for nothing, or such as "experts=12,layers=0".
     * NULL or "auto" is the least that leaves room for `kv_limit`, or else `context`, or else 4,096 tokens. */
    const char *placement;
} hr_model_options;

typedef struct hr_model_info {
    size_t size;
    size_t vocabulary; /* logits in a row */
    size_t context;
    size_t batch;
    uint64_t weight_bytes;
    uint64_t bytes_per_token; /* weight bytes that decoding one token reads */
    uint64_t kv_bytes;        /* what the KV cache holds now */
    bool has_chat_template;
    const char *task;   /* as in hr_model_options */
    size_t result_size; /* floats for each text: a vector's, 1 for a score, and 0 if it generates */
    uint64_t kv_limit;
    uint64_t pauses;                          /* how often a reply has had to give up its pages */
    uint64_t drafted_tokens, accepted_tokens; /* guesses that steps have checked, and those that were right */
    const char *placement;                    /* as in hr_model_options, to pin it; it lasts as long as the model */
} hr_model_info;

/* `options` may be NULL. Close a model after its sequences. */
HR_API hr_status hr_model_open(const char *path, const hr_model_options *options, hr_model **model, hr_error *error);
HR_API void hr_model_close(hr_model *model);
HR_API hr_status hr_model_get_info(const hr_model *model, hr_model_info *info, hr_error *error);
/* These belong to the model. A missing or faulty chat template is an error here, not in hr_model_open. */
HR_API hr_device *hr_model_device(hr_model *model);
HR_API const hr_tokenizer *hr_model_tokenizer(const hr_model *model);
HR_API hr_status hr_model_template(hr_model *model, const hr_template **chat, hr_error *error);

/* Describes a model as one JSON object, without loading its weights. Free with hr_free. */
HR_API hr_status hr_describe(const char *path, char **json, hr_error *error);
/* The same, with the sizes of the KV cache that the `precision` and `kv` of `options` give. If they have a
 * `placement`, "auto" too, it opens their device and adds where the model would go, and the context that would fit. */
HR_API hr_status hr_describe_with(const char *path, const hr_model_options *options, char **json, hr_error *error);

/* Generation */

typedef struct hr_logit_bias {
    int32_t token;
    float bias; /* -INFINITY forbids the token */
} hr_logit_bias;

/* All zeros is greedy decoding up to the end of the turn. hr_model_sampling gives the model's own defaults. */
typedef struct hr_sampling {
    size_t size;
    size_t max_tokens; /* 0: until the context is full */
    float temperature; /* 0: greedy */
    float top_p;       /* 0 or 1: off. With `use_top_p`, 0 keeps the best token alone */
    float min_p;
    float repeat_penalty;   /* 0 or 1: off. It counts the prompt too, as transformers does */
    float presence_penalty; /* these two count the reply alone, as OpenAI does */
    float frequency_penalty;
    size_t top_k;  /* 0: off */
    uint64_t seed; /* 0: one is drawn, and hr_piece reports it. With `use_seed`, 0 is the seed */
    size_t choice; /* replies with one seed and different choices are independent */
    const hr_logit_bias *biases;
    size_t bias_count;
    const char *const *stops; /* the reply ends before the first of these strings */
    size_t stop_count;
    bool use_top_p;
    bool use_seed;
    bool logprobs;       /* fill hr_piece.logprob */
    bool ignore_end;     /* go on past end-of-turn tokens */
    size_t top_logprobs; /* with `logprobs`: how many of the likeliest tokens each piece lists, up to 256 */
    hr_reply_form *form; /* or NULL */
    /* With `logprobs`: the reply starts with a piece for each of so many tokens at the end of the prompt, which are
     * computed, not reused. The first token never has one, so SIZE_MAX gives all the others. */
    size_t prompt_logprobs;
} hr_sampling;
HR_API hr_status hr_model_sampling(const hr_model *model, hr_sampling *sampling, hr_error *error);

typedef enum hr_finish {
    HR_RUNNING = 0,
    HR_FINISH_END = 1,     /* an end-of-turn token */
    HR_FINISH_STOP = 2,    /* a stop string */
    HR_FINISH_LENGTH = 3,  /* max_tokens */
    HR_FINISH_CONTEXT = 4, /* the context is full */
} hr_finish;

typedef enum hr_part_kind {
    HR_PART_ANSWER = 0,
    HR_PART_REASONING = 1,
    HR_PART_CALL = 2,      /* a call of a tool starts, and the text is the tool's whole name */
    HR_PART_ARGUMENTS = 3, /* more of the JSON object that the last call takes */
} hr_part_kind;

typedef struct hr_part {
    const struct hr_part *next; /* or NULL */
    hr_part_kind kind;
    const char *text; /* whole characters, at least one; ends in NUL */
    size_t length;
} hr_part;

typedef struct hr_token_logprob {
    int32_t token;
    double logprob;
} hr_token_logprob;

/* One generated token. It belongs to its sequence, and lasts until the next call on that sequence. */
typedef struct hr_piece {
    int32_t token;
    hr_finish finish; /* set on the last piece */
    const char *text; /* whole characters that no stop string can claim; ends in NUL; may be empty */
    size_t length;
    double logprob;       /* of the token, before any sampling option */
    uint64_t seed;        /* the seed in use */
    size_t cached_tokens; /* prompt tokens that were reused, not computed */
    bool is_reasoning;    /* the token and `text` are reasoning. With no form, only gpt-oss and Gemma 4 have any */
    const hr_part *parts; /* all that the token lets out, in order, or NULL. Calls need a form */
    const hr_token_logprob *top; /* the likeliest first; of equals, the lower id */
    size_t top_count;
    size_t stop;    /* with HR_FINISH_STOP: which of the stop strings */
    bool is_prompt; /* the token is the prompt's, for `prompt_logprobs`, and has no text */
} hr_piece;

HR_API hr_status hr_sequence_open(hr_model *model, hr_sequence **sequence, hr_error *error);
HR_API void hr_sequence_close(hr_sequence *sequence);
/* Starts a reply to `tokens`, the whole text so far, and ends any reply in progress. What this or another
 * sequence has computed of that text is reused. With `sampling` NULL the model's defaults apply. */
HR_API hr_status hr_sequence_start(hr_sequence *sequence, const int32_t *tokens, size_t count,
                                   const hr_sampling *sampling, hr_error *error);
/* Ends the reply in progress. What was computed stays for reuse. */
HR_API void hr_sequence_stop(hr_sequence *sequence);
/* Steps the model until this sequence has a piece. Past the last piece, or on failure, `*piece` is NULL. */
HR_API hr_status hr_sequence_next(hr_sequence *sequence, const hr_piece **piece, hr_error *error);

/* To drive several sequences, or to stay responsive in a long prompt, step and poll. A step advances the started
 * sequences together, by at most `batch` tokens. Polling never computes: `*piece` is NULL when none is ready.
 * A failure of one sequence comes from its poll, and leaves the others running. */
HR_API hr_status hr_model_step(hr_model *model, hr_error *error);
HR_API hr_status hr_sequence_poll(hr_sequence *sequence, const hr_piece **piece, hr_error *error);

/* Reads `tokens`, and writes the logits that follow each of the last `rows` of them, as [rows, vocabulary].
 * It ends any reply in progress on this sequence; other started sequences share its steps. */
HR_API hr_status hr_sequence_logits(hr_sequence *sequence, const int32_t *tokens, size_t count, size_t rows,
                                    float *logits, hr_error *error);

/* Embedding and reranking */

typedef struct hr_embed_options {
    size_t size;
    /* One of these may be given. It goes before each text, or before the query, in place of the default prompt. */
    const char *prompt_name; /* of a prompt that the model declares, such as "query" */
    const char *prefix;
    size_t *token_counts; /* if not NULL, it gets the number of tokens that the model read for each text */
    bool truncate;        /* cut a text that is longer than the context; otherwise that is HR_ERROR_LIMIT */
    bool normalize;       /* give unit vectors, or scores from 0 to 1, even if the model declares none */
    bool parse_special;   /* the spelling of a control token, such as [SEP], becomes that token */
    /* Called before each step, on the caller's thread; may be NULL. Return false to cancel. */
    bool (*progress)(void *user, size_t texts_done);
    void *user;
} hr_embed_options;

/* Writes `vectors` as [count, result_size]. With `lengths` NULL the texts end in NUL. `options` may be NULL. The texts
 * share steps, and a text's result has the same bits among any others. All are checked before any is run. */
HR_API hr_status hr_embed(hr_model *model, const char *const *texts, const size_t *lengths, size_t count,
                          const hr_embed_options *options, float *vectors, hr_error *error);
/* Likewise for texts that are tokens already. They get no prompt, and nothing that the tokenizer adds. */
HR_API hr_status hr_embed_tokens(hr_model *model, const int32_t *const *texts, const size_t *lengths, size_t count,
                                 const hr_embed_options *options, float *vectors, hr_error *error);
/* Like hr_embed, but writes one score for each text: the higher, the better it answers the query. */
HR_API hr_status hr_rerank(hr_model *model, const char *query, size_t query_length, const char *const *texts,
                           const size_t *lengths, size_t count, const hr_embed_options *options, float *scores,
                           hr_error *error);

/* Quantising */

typedef struct hr_quantize_options {
    size_t size;
    const char *type; /* a weight type or a mix, such as "q8_0"; default "q4_k_m" */
    size_t threads;
    /* Called after each tensor, on the caller's thread; may be NULL. Return false to cancel. */
    bool (*progress)(void *user, const char *tensor, uint64_t bytes_done, uint64_t bytes_total);
    void *user;
} hr_quantize_options;
/* Writes the model as one GGUF file, which appears whole or not at all. */
HR_API hr_status hr_quantize(const char *path, const char *out_path, const hr_quantize_options *options,
                             hr_error *error);

#ifdef __cplusplus
}
#endif

#endif
