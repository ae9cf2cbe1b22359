/* GGUF does not describe a byte-level pre-tokenizer: it names one, in tokenizer.ggml.pre. These are the names. */
#ifndef HR_TEXT_TOKENIZER_PRESETS_H
#define HR_TEXT_TOKENIZER_PRESETS_H

#include "text/tokenizer/span.h"

enum { HR_MAX_PRESET_NAMES = 6, HR_MAX_PRESET_SPLITS = 4 };

/* The two patterns that tokenizer.json implies by ByteLevel and Digits. */
#define HR_GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define HR_ONE_DIGIT "\\p{N}"

typedef struct hr_preset {
    const char *names[HR_MAX_PRESET_NAMES];   /* the first is the one that we write */
    const char *splits[HR_MAX_PRESET_SPLITS]; /* each isolates its matches, in turn */
    bool nfc;
    bool whole_words;
    bool add_bos; /* where the file does not say */
} hr_preset;

/* Both give NULL if there is none. */
const hr_preset *hr_preset_at(size_t index);
const hr_preset *hr_preset_named(hr_span name);

#endif
