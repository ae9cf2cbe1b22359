/* Writes what test_arm.py compares between two builds, since Python cannot load the library of another processor.
 *
 *     cpu_probe check GROUP...    runs those groups of `check`, and prints a digest for each
 *     cpu_probe logits MODEL      writes the logits of a prompt at `fast`, as f32 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "headrace.h"
#include "support/digest.h"

/* A step with a tile of each size, and then a single token, which is on the second page. */
enum { BATCH = 71, TOKENS = BATCH + 1, THREADS = 2 };

static hr_status print_digests(char **groups, hr_error *error)
{
    for (; *groups != NULL; groups++) {
        uint64_t digest = 0;
        HR_TRY(check_digest(*groups, THREADS, &digest, error));
        printf("%s: %016" PRIx64 "\n", *groups, digest);
    }
    return HR_OK;
}

static hr_status write_logits(hr_model *model, hr_error *error)
{
    hr_model_info info = {.size = sizeof info};
    HR_TRY(hr_model_get_info(model, &info, error));
    int32_t tokens[TOKENS];
    for (size_t i = 0; i < TOKENS; i++)
        tokens[i] = (int32_t)(i * 7 % info.vocabulary);
    hr_sequence *sequence = NULL;
    HR_TRY(hr_sequence_open(model, &sequence, error));
    float *logits = calloc(info.vocabulary, TOKENS * sizeof *logits);
    const hr_status status =
        logits != NULL ? hr_sequence_logits(sequence, tokens, TOKENS, TOKENS, logits, error) : hr_fail_memory(error);
    if (status == HR_OK)
        fwrite(logits, TOKENS * sizeof *logits, info.vocabulary, stdout);
    free(logits);
    hr_sequence_close(sequence);
    return status;
}

static hr_status run(int argc, char **argv, hr_error *error)
{
    if (argc >= 3 && strcmp(argv[1], "check") == 0)
        return print_digests(argv + 2, error);
    if (argc != 3 || strcmp(argv[1], "logits") != 0)
        return hr_fail(error, HR_ERROR_ARGUMENT, "usage: cpu_probe check GROUP... | logits MODEL");
    const hr_model_options options =
        HR_INIT(hr_model_options, .device = "cpu", .threads = THREADS, .batch = BATCH, .precision = HR_FAST);
    hr_model *model = NULL;
    HR_TRY(hr_model_open(argv[2], &options, &model, error));
    const hr_status status = write_logits(model, error);
    hr_model_close(model);
    return status;
}

int main(int argc, char **argv)
{
    hr_error error;
    if (run(argc, argv, &error) == HR_OK)
        return 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
