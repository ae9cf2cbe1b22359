/* Each pattern is spelled exactly as in the tokenizer.json of the models that use it, so that one can be recognised. */
#include "text/tokenizer/presets.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

/* Words of any case, as in GPT-4; and words cut where the case rises, as in GPT-4o. */
#define PLAIN_WORDS(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES

static const hr_preset presets[] = {
    {{"gpt-2", "phi-2"}, {HR_GPT2_WORDS}},
    {{"smollm", "starcoder", "refact"}, {HR_ONE_DIGIT, HR_GPT2_WORDS}},
    {{"llama-bpe", "llama3", "llama-v3", "falcon3"},
     {PLAIN_WORDS("\\p{N}{1,3}")},
     .whole_words = true,
     .add_bos = true},
    {{"dbrx", "smaug-bpe"}, {PLAIN_WORDS("\\p{N}{1,3}")}},
    {{"qwen2", "deepseek-r1-qwen", "f2llmv2"}, {PLAIN_WORDS("\\p{N}")}, .nfc = true},
    {{"qwen35"},
     {CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
     .nfc = true},
    {{"stablelm2"}, {PLAIN_WORDS("\\p{N}")}},
    {{"tekken", "pixtral"}, {CASED_WORDS("", "\\p{N}")}, .whole_words = true, .add_bos = true},
    {{"gpt-4o", "llama4"}, {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    /* No model's own: what llama.cpp means by this name. */
    {{"default"}, {"[\\p{P}$+<=>^~|]+", HR_GPT2_WORDS, "\\p{N}+", "[0-9]{3}"}},
};

const hr_preset *hr_preset_at(size_t index)
{
    return index < sizeof presets / sizeof *presets ? &presets[index] : NULL;
}

const hr_preset *hr_preset_named(hr_span name)
{
    for (size_t i = 0; i < sizeof presets / sizeof *presets; i++)
        for (size_t n = 0; n < HR_MAX_PRESET_NAMES && presets[i].names[n] != NULL; n++)
            if (hr_span_is(name, presets[i].names[n]))
                return &presets[i];
    return NULL;
}
