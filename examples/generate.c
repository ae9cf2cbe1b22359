/* Streams a chat reply. Usage: example_generate MODEL */
#include <stdio.h>

#include "headrace.h"

int main(int argc, char **argv)
{
    const char request[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"What is the capital of France?\"}]}";
    hr_error error = {.message = "usage: example_generate MODEL"};
    hr_model *model = NULL;
    const hr_template *chat = NULL;
    hr_prompt *prompt = NULL;
    hr_sequence *sequence = NULL;
    const hr_piece *piece = NULL;
    size_t count = 0;

    /* HR_OK is 0, so the first call that fails ends each chain. */
    bool failed = argc != 2 || hr_model_open(argv[1], NULL, &model, &error) ||
                  hr_model_template(model, &chat, &error) ||
                  hr_prompt_from_request(hr_model_tokenizer(model), chat, request, sizeof request - 1, &prompt, &error);
    const int32_t *tokens = failed ? NULL : hr_prompt_tokens(prompt, &count);
    failed = failed || hr_sequence_open(model, &sequence, &error) ||
             hr_sequence_start(sequence, tokens, count, NULL, &error);
    while (!failed && !(failed = hr_sequence_next(sequence, &piece, &error)) && piece != NULL) {
        fwrite(piece->text, 1, piece->length, stdout);
        fflush(stdout);
    }
    fprintf(failed ? stderr : stdout, "%s\n", failed ? error.message : "");

    hr_sequence_close(sequence);
    hr_prompt_destroy(prompt);
    hr_model_close(model);
    return failed;
}
