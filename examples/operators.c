/* The end of a decoding step, from the operators: norm a hidden state, unembed it through Q4_K weights, and turn the
 * logits into probabilities. The state is made to lie along row 42, so that token wins. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "headrace_ops.h"

enum { WIDTH = 256, VOCABULARY = 1000, TOKEN = 42 };

static hr_error error;

static void must(hr_status status)
{
    if (status != HR_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

/* `data` may be NULL, for zeros. */
static hr_buffer *upload(hr_device *device, const void *data, size_t bytes)
{
    hr_buffer *buffer = NULL;
    must(hr_buffer_create(device, bytes, &buffer, &error));
    if (data)
        must(hr_buffer_write(buffer, 0, data, bytes, &error));
    return buffer;
}

static void embed(size_t token, float *values)
{
    for (size_t i = 0; i < WIDTH; i++)
        values[i] = 0.05F * sinf((float)((token + 1) * i * i));
}

static hr_weight *make_head(hr_device *device)
{
    static uint8_t data[VOCABULARY * WIDTH]; /* more than enough, at 4.5 bits for a weight */
    const size_t row_bytes = hr_type_row_bytes(HR_Q4_K, WIDTH);
    for (size_t token = 0; token < VOCABULARY; token++) {
        float row[WIDTH];
        embed(token, row);
        must(hr_type_encode(HR_Q4_K, row, WIDTH, data + token * row_bytes, &error));
    }
    const hr_weight_options options = HR_INIT(hr_weight_options, .data = data, .bytes = VOCABULARY * row_bytes,
                                              .rows = VOCABULARY, .columns = WIDTH, .type = HR_Q4_K);
    hr_weight *head = NULL;
    must(hr_weight_create(device, &options, &head, &error));
    return head;
}

int main(int argc, char **argv)
{
    hr_device *device = NULL;
    must(hr_device_open(&HR_INIT(hr_device_options, .name = argc > 1 ? argv[1] : "auto"), &device, &error));

    float state[WIDTH];
    embed(TOKEN, state);
    hr_weight *head = make_head(device);
    hr_buffer *x = upload(device, state, sizeof state);
    hr_buffer *residual = upload(device, NULL, sizeof state);
    hr_buffer *gains = upload(device, NULL, sizeof state);
    hr_buffer *logits = upload(device, NULL, VOCABULARY * sizeof(float));
    hr_buffer *best = upload(device, NULL, sizeof(int32_t));

    const hr_norm_pair_args norm =
        HR_INIT(hr_norm_pair_args, .rows = 1, .width = WIDTH, .x = x, .residual = residual, .w1 = gains, .w2 = gains,
                .post = residual, .pre = x, .epsilon = 1e-6F, .one_plus = true);
    const hr_unembed_args unembed =
        HR_INIT(hr_unembed_args, .tokens = 1, .weight = head, .x = x, .logits = logits, .indices = best);
    const hr_softmax_args softmax =
        HR_INIT(hr_softmax_args, .rows = 1, .width = VOCABULARY, .x = logits, .out = logits, .temperature = 0.8F);
    must(hr_norm_pair(device, &norm, &error));
    must(hr_unembed(device, &unembed, &error));
    must(hr_softmax(device, &softmax, &error));

    int32_t token = HR_NO_INDEX;
    float probability = 0;
    must(hr_buffer_read(best, 0, &token, sizeof token, &error));
    must(hr_buffer_read(logits, (size_t)token * sizeof(float), &probability, sizeof probability, &error));
    printf("%s chose token %d, with probability %.2f\n", hr_device_name(device), (int)token, probability);

    hr_buffer *buffers[] = {x, residual, gains, logits, best};
    for (size_t i = 0; i < sizeof buffers / sizeof buffers[0]; i++)
        hr_buffer_destroy(buffers[i]);
    hr_weight_destroy(head);
    hr_device_close(device);
    return 0;
}
