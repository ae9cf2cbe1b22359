/* A plan made ready on a CUDA device.
 *
 * program.c takes its memory, lowering.h turns its operations into commands, image.c describes a step to the device,
 * and step.c queues the commands. */
#ifndef HR_BACKENDS_CUDA_PROGRAM_H
#define HR_BACKENDS_CUDA_PROGRAM_H

#include "backends/cuda/state.h"

enum {
    HR_HEAD_ROWS = 64, /* rows of logits that the device holds at a time */
    HR_GRAPHS = 32,
};

typedef enum hr_command_kind {
    HR_COMMAND_EMBED,
    HR_COMMAND_NORM,
    HR_COMMAND_NORM_MIDDLE,
    HR_COMMAND_PRODUCT,
    HR_COMMAND_ROUND,
    HR_COMMAND_STORE,
    HR_COMMAND_ATTENTION,
    HR_COMMAND_ROUTING,
    HR_COMMAND_EXPERTS, /* a product over the rows of the last routing */
    HR_COMMAND_MIXING,
    HR_COMMAND_DELTA,
    HR_COMMAND_SELECT,
    HR_COMMAND_HEAD,
    HR_COMMAND_OUTPUT,
    HR_COMMAND_SEND,
    HR_COMMAND_RECEIVE,
    HR_COMMAND_PAUSE,
} hr_command_kind;

typedef struct hr_cuda_crossing {
    hr_cuda_rows rows;
    size_t column; /* as in hr_crossing_op */
} hr_cuda_crossing;

/* A kernel's arguments, but for those that depend on the step. */
typedef struct hr_command {
    hr_command_kind kind;
    int pieces; /* the rows of a norm for each token */
    union {
        hr_cuda_embed embed;
        hr_cuda_norm norm;
        hr_cuda_norm_middle middle;
        hr_cuda_product product;
        hr_cuda_rows rows;
        hr_cuda_attention attention;
        hr_cuda_routing routing;
        hr_cuda_mixing mixing;
        hr_cuda_delta delta;
        hr_cuda_crossing crossing;
    };
} hr_command;

/* All that a step's launches depend on. Steps of one shape differ only in their images, so one graph serves them. */
typedef struct hr_step_shape {
    int tokens, outputs;
    int alone_count, block_count; /* as in hr_cuda_attention */
    int spans[HR_MAX_KV_GROUPS];  /* at least as many as any token that is alone sees */
    int has_runs;                 /* of several tokens */
    int is_decode;                /* every token is alone, and has a next one chosen */
    int writes_logits, draws, adjusts;
} hr_step_shape;

/* A step as the device reads it: one buffer, whose arrays lie where the number of tokens puts them. */
typedef struct hr_step_image {
    hr_cuda_place *places;
    int32_t *work, *outputs;
    hr_draw *draws;
    uint8_t **pages;
} hr_step_image;

/* How far a step has been queued. */
typedef struct hr_step_cursor {
    size_t command; /* the next */
    int tokens;     /* rows in each slot there */
} hr_step_cursor;

typedef struct hr_cuda_pages {
    size_t page_bytes;
    uint8_t **pages; /* on the host, of addresses on the device */
    size_t count, capacity;
} hr_cuda_pages;

typedef struct hr_step_graph {
    hr_step_shape shape;
    cudaGraphExec_t graph;
    uint64_t last_use;
} hr_step_graph;

struct hr_program {
    hr_device *device;
    const hr_plan *plan;
    hr_program_options options;

    hr_command *commands;
    size_t command_count;
    bool looks_ahead; /* some attention is bidirectional */
    hr_cuda_rotation *rotations;
    hr_cuda_pages pages[HR_STATE_GROUP + 1];

    /* On the device. */
    float *partials, *logits, *maxima;
    int32_t *lists;
    hr_cuda_scratch scratch;
    hr_cuda_memory adjustments; /* grows with the texts that are penalised */
    size_t partial_floats;
    int32_t *chosen;
    uint8_t *image;
    size_t image_bytes;

    /* On the host. The device writes `results` itself. */
    uint8_t *host_image;
    int32_t *results;

    hr_step_graph graphs[HR_GRAPHS];
    uint64_t steps;
    cudaEvent_t ended[2]; /* of the steps with even and odd numbers */

    /* A step that was queued before it was asked for: what its image will be, or a length of 0. */
    uint8_t *expected_image;
    size_t expected_bytes;
    hr_step_shape expected_shape;

    /* For a part of a plan: the step that has paused. */
    hr_step_shape paused_shape;
    hr_step_cursor paused;
    bool has_locked_crossing;

    hr_cuda_memory *allocations;
    size_t allocation_count, allocation_capacity;
    hr_arena arena;
};

/* Zeroed device memory that lasts as long as the program. `pointer` is the address of a pointer of any type. */
hr_status hr_cuda_program_alloc(hr_program *program, void *pointer, size_t bytes, const char *what, hr_error *error);
/* Makes memory the program's to free, even if this fails. */
hr_status hr_cuda_program_adopt(hr_program *program, hr_cuda_memory memory, hr_error *error);
hr_status hr_cuda_lower(hr_program *program, hr_error *error);

hr_step_image hr_cuda_image_at(uint8_t *memory, size_t tokens);
size_t hr_cuda_image_bytes(size_t tokens, size_t pages);
size_t hr_cuda_largest_image(const hr_plan *plan, const hr_program_options *options);
/* Writes `host_image`, and gives its length. */
hr_status hr_cuda_write_image(hr_program *program, const hr_step *step, hr_step_shape *shape, size_t *bytes,
                              hr_error *error);

size_t hr_cuda_scratch_bytes(const hr_plan *plan);
size_t hr_cuda_stage_bytes(const hr_plan *plan, const hr_program_options *options);
hr_footprint hr_cuda_program_footprint(const hr_plan *plan, const hr_program_options *options);
hr_status hr_cuda_program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                 hr_program **program, hr_error *error);
void hr_cuda_program_destroy(hr_program *program);
hr_status hr_cuda_program_reserve(hr_program *program, size_t group, size_t count, hr_error *error);
hr_status hr_cuda_program_copy_page(hr_program *program, size_t group, int32_t to, int32_t from, hr_error *error);
hr_status hr_cuda_program_step(hr_program *program, const hr_step *step, hr_error *error);

#endif
