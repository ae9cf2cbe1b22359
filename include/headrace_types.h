/* What both public headers share: errors, growable structs, weight types and precisions. */
#ifndef HEADRACE_TYPES_H
#define HEADRACE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_VERSION "0.1.0"

#if defined(__GNUC__)
#define HR_API __attribute__((visibility("default")))
#else
#define HR_API
#endif

typedef enum hr_status {
    HR_OK = 0,
    HR_ERROR_ARGUMENT = 1,    /* the call itself is wrong */
    HR_ERROR_IO = 2,          /* a file is missing, or cannot be read or written */
    HR_ERROR_FORMAT = 3,      /* an input is damaged, or is not what it should be */
    HR_ERROR_UNSUPPORTED = 4, /* a sound input that this build cannot run */
    HR_ERROR_MEMORY = 5,
    HR_ERROR_LIMIT = 6,   /* past a stated limit, such as the context */
    HR_ERROR_DEVICE = 7,  /* the device is absent, or failed */
    HR_ERROR_NUMERIC = 8, /* the model computed NaN or infinity */
    HR_ERROR_CANCELLED = 9,
} hr_status;

/* A call that can fail takes one of these last, or NULL. It is written only on failure. */
typedef struct hr_error {
    hr_status status;
    char message[1020]; /* UTF-8: the file or field, the cause and the remedy */
} hr_error;

/* A struct that starts with `size` can gain fields in a later release, so the caller sets `size` to the
 * struct's sizeof. A field left at zero has its default. HR_INIT does both:
 *
 *     hr_device_options options = HR_INIT(hr_device_options, .threads = 4);
 */
#define HR_INIT(type, ...) ((type){.size = sizeof(type), __VA_ARGS__})

/* How weights are stored. The numbers and the block layouts are those of GGUF. */
typedef enum hr_type {
    HR_F32 = 0,
    HR_F16 = 1,
    HR_Q4_0 = 2,
    HR_Q4_1 = 3,
    HR_Q5_0 = 6,
    HR_Q5_1 = 7,
    HR_Q8_0 = 8,
    HR_Q2_K = 10,
    HR_Q3_K = 11,
    HR_Q4_K = 12,
    HR_Q5_K = 13,
    HR_Q6_K = 14,
    HR_IQ2_XXS = 16,
    HR_IQ2_XS = 17,
    HR_IQ3_XXS = 18,
    HR_IQ1_S = 19,
    HR_IQ4_NL = 20,
    HR_IQ3_S = 21,
    HR_IQ2_S = 22,
    HR_IQ4_XS = 23,
    HR_IQ1_M = 29,
    HR_BF16 = 30,
    HR_MXFP4 = 39,
    HR_FP8 = 1000, /* not of GGUF: 32 E4M3 codes, then the f32 scale that multiplies them */
} hr_type;

typedef enum hr_precision {
    /* Activations may be rounded to 8 bits in blocks. On CUDA they and decoded weights are rounded to bf16.
     * On a CPU, the floats of a model that embeds or reranks may be rounded to 16 bits. The KV cache is f16. */
    HR_FAST = 0,
    HR_EXACT = 1, /* activations, sums and the KV cache are f32 */
} hr_precision;

/* The index that an argmax gives when no candidate is left. */
#define HR_NO_INDEX (-1)

#endif
