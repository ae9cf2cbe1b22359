/* Prints how alike the first text is to each. Usage: example_embed MODEL TEXT... */
#include <stdio.h>
#include <stdlib.h>

#include "headrace.h"

int main(int argc, char **argv)
{
    hr_error error = {.message = "usage: example_embed MODEL TEXT..."};
    hr_model *model = NULL;
    hr_model_info info = HR_INIT(hr_model_info);
    bool failed = argc < 3 || hr_model_open(argv[1], &HR_INIT(hr_model_options, .task = "embed"), &model, &error) ||
                  hr_model_get_info(model, &info, &error);

    const char *const *texts = (const char *const *)argv + 2;
    const size_t count = (size_t)argc - 2, size = info.result_size;
    float *vectors = failed ? NULL : calloc(count, size * sizeof *vectors);
    failed =
        failed || hr_embed(model, texts, NULL, count, &HR_INIT(hr_embed_options, .normalize = true), vectors, &error);
    for (size_t t = 0; !failed && vectors != NULL && t < count; t++) {
        float cosine = 0;
        for (size_t i = 0; i < size; i++)
            cosine += vectors[i] * vectors[t * size + i];
        printf("%6.3f  %s\n", cosine, texts[t]);
    }
    if (failed)
        fprintf(stderr, "%s\n", error.message);

    free(vectors);
    hr_model_close(model);
    return failed;
}
