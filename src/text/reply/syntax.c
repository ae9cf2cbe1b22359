/* The tables of framings and syntaxes. docs/tools.md shows a reply in each. */
#include "text/reply/syntax.h"

#include "base/numbers.h"
#include "text/tokenizer/conventions.h"

#define ANYWHERE (~0U)
#define OUTSIDE_REASONING (HR_IN_OPENING | HR_IN_ANSWER)

enum { HARMONY, GEMMA, MISTRAL, THINK };

static const hr_framing framings[] = {
    [HARMONY] = {.markers = {"<|channel|>", "<|start|>", "<|message|>", "<|constrain|>", "<|end|>"},
                 .moves = {{"<|start|>", ANYWHERE, HR_IN_ROLE},
                           {"<|channel|>", ANYWHERE, HR_IN_CHANNEL},
                           {"assistant", HR_IN_ROLE, HR_IN_RECIPIENT},
                           {" to=", HR_IN_RECIPIENT, HR_IN_HEADER},
                           {"analysis", HR_IN_CHANNEL, HR_IN_ANALYSIS},
                           {"<|message|>", HR_IN_ANALYSIS, HR_IN_REASONING},
                           {"<|message|>", ANYWHERE, HR_IN_ANSWER},
                           {"<|end|>", ANYWHERE, HR_IN_ROLE, .needs_form = true}},
                 .open = "<|channel|>analysis<|message|>",
                 .close = "<|end|><|start|>assistant",
                 .answer = "<|channel|>final" HR_EITHER " <|constrain|>json" HR_OR " json" HR_OR HR_DONE "<|message|>"},
    [GEMMA] = {.markers = {"<|channel>", "<channel|>", "<|turn>"},
               .moves = {{"<|channel>", ANYWHERE, HR_IN_TITLE},
                         {"thought", HR_IN_TITLE, HR_IN_REASONING, .needs_form = true},
                         {"\n", HR_IN_TITLE, HR_IN_REASONING},
                         {"<channel|>", ANYWHERE, HR_IN_ANSWER},
                         {"<|turn>", ANYWHERE, HR_IN_ANSWER}},
               .open = "<|channel>thought\n",
               .close = "<channel|>",
               .drops_newlines = true},
    [MISTRAL] = {.markers = {"[THINK]", "[/THINK]"},
                 .moves = {{"[THINK]", HR_IN_OPENING, HR_IN_REASONING}, {"[/THINK]", HR_IN_REASONING, HR_IN_ANSWER}},
                 .open = "[THINK]",
                 .close = "[/THINK]"},
    [THINK] = {.markers = {"</think>", "<think>"},
               .moves = {{"<think>", HR_IN_OPENING, HR_IN_REASONING}, {"</think>", HR_IN_REASONING, HR_IN_ANSWER}},
               .open = "<think>",
               .close = "</think>",
               .drops_newlines = true},
};

#define S HR_SPACE
#define CHANNEL HR_EITHER S "<|channel|>commentary" HR_OR S "<|channel|>analysis" HR_OR HR_DONE
#define CONTENT_TYPE HR_EITHER " json" HR_OR " code" HR_OR S "<|constrain|>" S "json" HR_OR HR_DONE
#define KEY(name) S "\"" name "\"" S ":" S
#define NAMED KEY("name") "\"" HR_NAME "\"" S ","
#define JSON_HEAD "{" NAMED KEY("arguments") "{"
#define FUNCTION "<function=" HR_NAME ">\n"
#define LLAMA_START \
    "{" HR_OPTIONAL(KEY("type") "\"function\"" S ",") NAMED S HR_EITHER "\"parameters\"" HR_OR "\"arguments\"" HR_DONE

/* The first whose telltale shows is taken. */
static const hr_syntax syntaxes[] = {
    /* Hermes, and Qwen 2.5 and 3 */
    {.markers = {"<tool_call>", "</tool_call>"},
     .trigger = "<tool_call>",
     .from = OUTSIDE_REASONING,
     .head = "<tool_call>" S JSON_HEAD,
     .tail = S "}" S "</tool_call>",
     .next = S "<tool_call>" S JSON_HEAD,
     .drops_newlines = true},
    /* Qwen3-Coder, which at times leaves out the first tag, and Qwen 3.5, which at times calls without closing its
     * reasoning */
    {.telltale = "<tool_call>" S FUNCTION S "<parameter=",
     .markers = {"<tool_call>", "</tool_call>"},
     .trigger = "<tool_call>",
     .bare_head = FUNCTION,
     .from = HR_IN_TEXT,
     .head = "<tool_call>" S FUNCTION,
     .tail = S "</function>" S "</tool_call>",
     .next = S "<tool_call>" S FUNCTION,
     .notation = HR_NOTATION_TAGS,
     .drops_newlines = true},
    /* Mistral 7B v0.3 and Nemo */
    {.markers = {"[TOOL_CALLS]"},
     .trigger = "[TOOL_CALLS]",
     .from = HR_IN_TEXT,
     .head = "[TOOL_CALLS]" S "[" S JSON_HEAD,
     .tail = HR_OPTIONAL(S "," KEY("id") "\"" HR_ID "\"") S "}",
     .next = S "," S JSON_HEAD,
     .last = S "]",
     .has_ids = true},
    /* Mistral Small 3.2 */
    {.markers = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
     .telltale = "[TOOL_CALLS]" HR_NAME "[CALL_ID]",
     .trigger = "[TOOL_CALLS]",
     .from = HR_IN_TEXT,
     .head = "[TOOL_CALLS]" HR_NAME HR_OPTIONAL("[CALL_ID]" HR_ID) "[ARGS]" S "{",
     .next = "[TOOL_CALLS]" HR_NAME HR_OPTIONAL("[CALL_ID]" HR_ID) "[ARGS]" S "{",
     .has_ids = true},
    /* Devstral, Ministral 3 and later */
    {.markers = {"[TOOL_CALLS]", "[ARGS]"},
     .trigger = "[TOOL_CALLS]",
     .from = HR_IN_TEXT,
     .head = "[TOOL_CALLS]" HR_NAME "[ARGS]" S "{",
     .next = "[TOOL_CALLS]" HR_NAME "[ARGS]" S "{"},
    /* Gemma 4 */
    {.markers = {"<|tool_call>", "<tool_call|>", "<|\"|>"},
     .trigger = "<|tool_call>",
     .from = HR_IN_TEXT,
     .head = "<|tool_call>call:" HR_NAME "{",
     .tail = "<tool_call|>",
     .next = S "<|tool_call>call:" HR_NAME "{",
     .notation = HR_NOTATION_GEMMA,
     .quote = "<|\"|>",
     .has_text_last = true},
    /* harmony: the recipient follows the role or the channel */
    {.trigger = " to=",
     .false_start = " to=assistant",
     .from = HR_IN_OPENING | HR_IN_RECIPIENT | HR_IN_ANALYSIS | HR_IN_HEADER,
     .lead = HR_EITHER "<|channel|>commentary" HR_OR "<|channel|>analysis" HR_OR HR_DONE,
     .head = " to=functions." HR_NAME CHANNEL CONTENT_TYPE "<|message|>" S "{",
     .has_one_call = true,
     .has_one_text = true},
    /* Llama 3.1 to 3.3. A bare call is known only once it has named a tool, since an answer may be JSON too */
    {.markers = {"<|python_tag|>"},
     .trigger = "<|python_tag|>",
     .first_trigger = LLAMA_START,
     .from = OUTSIDE_REASONING,
     .head = HR_OPTIONAL("<|python_tag|>" S) LLAMA_START S ":" S "{",
     .tail = S "}",
     .next = S ";" S LLAMA_START S ":" S "{",
     .last = HR_OPTIONAL(S ";"),
     .has_one_call = true},
    /* Phi-4-mini */
    {.telltale = "<|tool|>" HR_PROBE_LISTING "<|/tool|>",
     .markers = {"<|tool_call|>", "<|/tool_call|>"},
     .trigger = "<|tool_call|>",
     .from = OUTSIDE_REASONING,
     .head = "<|tool_call|>" S "[" S JSON_HEAD,
     .tail = S "}",
     .next = S "," S JSON_HEAD,
     .last = S "]" S "<|/tool_call|>",
     .lists_in_system = true},
};

const hr_syntax *hr_generic_syntax(void)
{
    return &syntaxes[0];
}

const hr_syntax *hr_find_syntax(const char *rendering)
{
    const hr_span text = hr_span_of(rendering);
    const hr_names names = {(const char *[]){HR_PROBE_TOOL}, 1};
    for (const hr_syntax *row = syntaxes; row < syntaxes + HR_COUNT(syntaxes); row++) {
        const char *telltale = row->telltale != NULL ? row->telltale : row->head;
        for (size_t at = 0; at < text.length; at++)
            if (hr_pattern_match(telltale, &(hr_match){&names, hr_span_part(text, at, text.length), true}) == HR_YES)
                return row;
    }
    return NULL;
}

const hr_framing *hr_tokenizer_framing(const hr_tokenizer *tokenizer)
{
    if (!tokenizer->has_channels)
        return NULL;
    return &framings[hr_is_gemma4(&tokenizer->vocabulary) ? GEMMA : HARMONY];
}

const hr_framing *hr_find_framing(const hr_tokenizer *tokenizer, const char *template_source)
{
    for (size_t i = 0; i < HR_COUNT(framings); i++)
        if (strstr(template_source, framings[i].markers[0]) != NULL)
            return &framings[i];
    if (tokenizer->has_channels)
        return hr_tokenizer_framing(tokenizer);
    return &framings[hr_marker_token(tokenizer, framings[MISTRAL].open) != HR_NO_TOKEN ? MISTRAL : THINK];
}

int32_t hr_marker_token(const hr_tokenizer *tokenizer, const char *spelling)
{
    const hr_vocabulary *vocabulary = &tokenizer->vocabulary;
    const int32_t token = spelling == NULL ? HR_NO_TOKEN : hr_vocabulary_find(vocabulary, hr_span_of(spelling));
    return token != HR_NO_TOKEN && vocabulary->tokens[token].kind != HR_TOKEN_NORMAL ? token : HR_NO_TOKEN;
}

_Static_assert(2 * HR_ROW_MARKERS <= HR_MAX_MARKERS, "each marker of a framing and a syntax needs a byte");

static void add_markers(hr_markers *markers, const hr_tokenizer *tokenizer, const char *const *spellings)
{
    for (size_t i = 0; i < HR_ROW_MARKERS; i++) {
        const int32_t token = hr_marker_token(tokenizer, spellings[i]);
        if (hr_tokenizer_is_control(tokenizer, token)) {
            markers->spellings[markers->count] = spellings[i];
            markers->tokens[markers->count++] = token;
        }
    }
}

hr_status hr_dialect_init(hr_dialect *dialect, const hr_tokenizer *tokenizer, const hr_framing *framing,
                          const hr_syntax *syntax, hr_arena *arena, hr_error *error)
{
    *dialect = (hr_dialect){0};
    hr_framing *f = &dialect->framing;
    hr_syntax *s = &dialect->syntax;
    if (framing != NULL)
        *f = *framing;
    if (syntax != NULL)
        *s = *syntax;
    add_markers(&dialect->markers, tokenizer, f->markers);
    add_markers(&dialect->markers, tokenizer, s->markers);

    const char **patterns[] = {&f->open, &f->close, &f->answer, &s->trigger, &s->first_trigger, &s->bare_head,
                               &s->lead, &s->head,  &s->tail,   &s->next,    &s->last,          &s->quote};
    bool has_memory = true;
    for (size_t i = 0; i < HR_COUNT(patterns); i++)
        has_memory &= hr_pattern_resolve(patterns[i], &dialect->markers, arena);
    for (size_t i = 0; i < HR_MAX_MOVES; i++)
        has_memory &= hr_pattern_resolve(&f->moves[i].pattern, &dialect->markers, arena);
    return has_memory ? HR_OK : hr_fail_memory(error);
}
