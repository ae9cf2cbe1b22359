/* The CUDA kernels, as the host sees them: plain arguments and a function that queues each. Pointers are the device's.
 *
 * Where the card has dependent launch, a kernel starts while those before it still run. Until it has waited for them,
 * it reads only weights, the step's places, what earlier steps wrote, and a routing as begin_product explains. */
#ifndef HR_BACKENDS_CUDA_KERNELS_H
#define HR_BACKENDS_CUDA_KERNELS_H

#include <cuda_runtime_api.h>
#include <math.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "plan/draw.h"
#include "plan/plan.h"

/* What products leave for each other's blocks. It starts with counters, which are zeros between two products. Past the
 * least, more lets more of them split K. */
typedef struct hr_cuda_scratch {
    uint8_t *data;
    size_t bytes;
    uint8_t *stages; /* room for a rounded input in the order of Hopper's product, which is slower without it */
    size_t stage_bytes;
} hr_cuda_scratch;
enum { HR_SCRATCH_COUNTER_BYTES = 64 << 10, HR_LEAST_SCRATCH = 2 << 20, HR_MOST_SCRATCH = 18 << 20 };

/* The rows that `stages` needs for some tokens: whole blocks, or none if the tokens are too few for Hopper's product.
 */
static inline size_t hr_cuda_stage_rows(size_t tokens)
{
    enum { BLOCK_TOKENS = 128 };
    return tokens > BLOCK_TOKENS / 2 ? hr_round_up(tokens, BLOCK_TOKENS) : 0;
}

typedef struct hr_cuda_queue {
    cudaStream_t stream;
    bool dependent_launch, has_wgmma; /* the first comes with bulk copies */
    bool chooses_split;               /* a launch can say how much shared memory its processors have */
    int processors;
    int most_cluster;        /* blocks, for attention. Part of a card may allow fewer than the whole */
    float bytes_for_clock;   /* what memory gives while a processor's clock ticks once */
    int shared_bytes;        /* of a processor */
    int shared_part;         /* of those, what the kernels ask for now, or 0 */
    hr_cuda_scratch scratch; /* set by whoever queues products */
    cudaError_t failure;     /* the first; nothing is queued after it */
} hr_cuda_queue;

/* Shared memory and the first cache are one store, and its split can change only while a processor is empty, which in a
 * chain of dependent launches it never is. So all the kernels of a step ask for the split that its products need. With
 * 0 tokens, each kernel chooses again. */
void hr_cuda_expect_tokens(hr_cuda_queue *queue, int tokens);

/* Whether the code that the current card runs has the wait that dependent launch needs. */
bool hr_cuda_can_launch_early(hr_cuda_queue *queue);
/* For a card with wgmma. */
int hr_cuda_find_most_cluster(void);

/* Weights. kernels/tiles.cuh has their layout. */

enum {
    HR_TILE_ROWS = 16,
    HR_STEP_COLUMNS = 128, /* the columns of a rounded input are shuffled within steps of this many */
    HR_ROUNDED_UNIT = 256, /* and its rows are padded with zeros to a multiple of this */
    HR_SQUARES_UNIT = 32,  /* as the rows of partial squares are */
    HR_BEST_SLOTS = 32,    /* 64-bit words for each token's argmax: zeros before a product, and after its choice */
};

typedef struct hr_cuda_matrix {
    uint8_t *data;
    hr_type type;
    int rows, columns;
    int tile_bytes;
    int row_tiles, tiles;  /* tiles down and across */
    int segment, segments; /* tiles across in one segment of K, and the number of those */
    float lift;            /* undoes the power of two in a weight that is decoded at HR_FAST */
    int expert_tiles;      /* rows of tiles from one expert's matrix to the next, if it is the first of several */
    bool gated;            /* a tile holds 8 rows of a gate, and then the same 8 of its up matrix */
} hr_cuda_matrix;

bool hr_cuda_runs_type(hr_type type);
/* Everything but `data`. The split of K follows from the shape, and from the rows of all the matrices that share
 * its launch. */
hr_cuda_matrix hr_cuda_matrix_describe(hr_type type, size_t rows, size_t columns, bool gated, size_t launch_rows);
size_t hr_cuda_matrix_bytes(const hr_cuda_matrix *matrix);

/* Some rows of a matrix as its file stores them. */
typedef struct hr_cuda_pack {
    hr_cuda_matrix matrix;
    const uint8_t *source, *up_source;
    size_t row_step, column_step; /* in bytes; the second for the float types alone */
    int first_row, rows;          /* the first is a multiple of HR_TILE_ROWS */
} hr_cuda_pack;
void hr_cuda_queue_pack(hr_cuda_queue *queue, const hr_cuda_pack *pack);

static inline size_t hr_cuda_squares_width(size_t width)
{
    return (width + HR_TILE_ROWS * HR_SQUARES_UNIT - 1) / (HR_TILE_ROWS * HR_SQUARES_UNIT) * HR_SQUARES_UNIT;
}

/* Rows of activations, in the forms that their readers need. Either may be NULL. */
typedef struct hr_cuda_rows {
    float *values;     /* [tokens, width] */
    uint16_t *rounded; /* bf16, [tokens, padded width], for a product at HR_FAST */
    int width;
} hr_cuda_rows;

/* A small weight, as it is stored. */
typedef struct hr_cuda_vector {
    const void *data; /* or NULL */
    hr_type type;
} hr_cuda_vector;

/* Products */

/* The first half of an RMS norm of a result: its rounded form is multiplied by the weight, and the sum of the squares
 * of each HR_TILE_ROWS values is kept. Either may be NULL. */
typedef struct hr_cuda_half_norm {
    const float *weight;
    float *squares;
} hr_cuda_half_norm;

/* out = activation(alpha * weight * x + bias + addends) * factors, or out += that. A gated weight brings its own
 * factors, and has no addends. */
typedef struct hr_cuda_term {
    hr_cuda_matrix weight;
    float alpha;
    hr_cuda_vector bias;
    const float *up_bias; /* of a gated weight, or NULL */
    hr_activation activation;
    bool accumulate;
    const float *addends; /* [tokens, rows], or NULL */
    const float *factors; /* [tokens, factor_width], or NULL. A width of 1 serves every row */
    int factor_width;
    hr_cuda_rows out;
    hr_cuda_half_norm norm;
} hr_cuda_term;

/* Neighbouring rows of a product that go to one expert. A spare job has none. */
typedef struct hr_cuda_job {
    int32_t first, end, expert;
} hr_cuda_job;

enum { HR_MAX_TERMS = 4 };

/* When a product's blocks are likely to start, which tells them how to ask for their first weights. */
typedef enum hr_cuda_start {
    HR_START_IN_TURN, /* as those of another product end */
    HR_START_IN_LULL, /* during an attention or a norm, while memory is idle */
    HR_START_LATE,    /* with no time to spare */
} hr_cuda_start;

typedef struct hr_cuda_product {
    hr_cuda_term terms[HR_MAX_TERMS];
    int count, tokens;
    /* For experts, whose "tokens" are the rows that a routing has sorted. */
    const hr_cuda_job *jobs;
    int job_count, job_tokens;
    const int32_t *sources; /* for the first product after the routing, each row's row of x; otherwise NULL */
    hr_cuda_rows x;         /* `rounded` for HR_FAST, and `values` alone for HR_EXACT */
    bool is_unrounded;      /* `rounded` is scratch, still to be filled from `values` */
    /* The second half of a norm, or NULL: the sums are divided by the root mean square of x. */
    const float *squares;
    float epsilon;
    unsigned long long *best; /* [tokens, HR_BEST_SLOTS], or NULL */
    int32_t skip;
    bool has_fixed_weights; /* no kernel writes the biases */
    hr_cuda_start start;
    const uint8_t *next; /* the next product's weights, or NULL */
    size_t next_bytes;
} hr_cuda_product;
void hr_cuda_queue_product(hr_cuda_queue *queue, const hr_cuda_product *product);
/* Parts of that. The terms' types are all common or all rare (see kernels/tiles.cuh), and for Hopper all common. */
void hr_cuda_queue_product_few(hr_cuda_queue *queue, const hr_cuda_product *product);
void hr_cuda_queue_product_many(hr_cuda_queue *queue, const hr_cuda_product *product);
void hr_cuda_queue_product_hopper(hr_cuda_queue *queue, const hr_cuda_product *product);
/* Fills `rounded` from `values`, with its padding. */
void hr_cuda_queue_round(hr_cuda_queue *queue, hr_cuda_rows rows, int tokens);

/* Reads each token's argmax out of a product's `best`. */
typedef struct hr_cuda_choice {
    unsigned long long *best;
    int32_t *indices; /* either may be NULL */
    float *values;
    float soft_cap;
    bool strict; /* a NaN or an infinite best gives HR_NO_INDEX */
} hr_cuda_choice;
void hr_cuda_queue_choice(hr_cuda_queue *queue, const hr_cuda_choice *choice, int tokens);

/* Experts */

/* Each token's choice of experts, and the choices sorted by expert into the rows of the experts' products. */
typedef struct hr_cuda_routing {
    const float *scores, *scales; /* [tokens, experts], and [experts] or NULL */
    int experts, used;
    bool unnormalised;
    float *shares;    /* [tokens, used] */
    int32_t *rows;    /* likewise */
    int32_t *sources; /* each row's token */
    hr_cuda_job *jobs;
    int job_count, job_tokens;
} hr_cuda_routing;
/* Sets `job_count` and `job_tokens`. There are never more jobs than rows. */
void hr_cuda_size_jobs(const hr_cuda_queue *queue, hr_cuda_routing *routing, int tokens, bool exact);
void hr_cuda_queue_routing(hr_cuda_queue *queue, const hr_cuda_routing *routing, int tokens);

/* Adds up each token's rows of `results`, by their shares. */
typedef struct hr_cuda_mixing {
    hr_cuda_routing routing;
    const float *results;
    bool accumulate;
    hr_cuda_rows out;
    hr_cuda_half_norm norm;
} hr_cuda_mixing;
void hr_cuda_queue_mixing(hr_cuda_queue *queue, const hr_cuda_mixing *mixing, int tokens);

/* Rows */

/* post = (rms(x) * w1 + bias + residual) * scale, and then pre = rms(post) * w2 if there is a w2. */
typedef struct hr_cuda_norm {
    const float *x, *residual, *bias; /* at most one of the last two */
    hr_cuda_vector w1, w2;
    hr_cuda_rows post, pre;
    float epsilon;
    float scale; /* 0 for none */
    bool one_plus, centred;
    bool has_fixed_weights; /* no kernel writes them */
} hr_cuda_norm;
void hr_cuda_queue_norm(hr_cuda_queue *queue, const hr_cuda_norm *norm, int tokens);

/* residual = (rms(x) * weight + residual) * scale, and then the first half of its norm. The width is of whole tiles. */
typedef struct hr_cuda_norm_middle {
    const float *x, *squares, *weight;
    hr_cuda_rows residual; /* always has `values` */
    uint16_t *rounded;
    hr_cuda_half_norm next;
    float epsilon, scale;
} hr_cuda_norm_middle;
void hr_cuda_queue_norm_middle(hr_cuda_queue *queue, const hr_cuda_norm_middle *middle, int tokens);

enum { HR_SOFTMAX_SEGMENT = 4096 };
typedef struct hr_cuda_softmax {
    const float *x;
    float *out;
    float *segments; /* two floats for each segment of each row, if a row has several */
    size_t width;
    float temperature;
} hr_cuda_softmax;
void hr_cuda_queue_softmax(hr_cuda_queue *queue, const hr_cuda_softmax *softmax, int rows);
void hr_cuda_queue_soft_cap(hr_cuda_queue *queue, float *values, size_t count, float cap);
/* Row i of each form becomes row outputs[i]. */
void hr_cuda_queue_select(hr_cuda_queue *queue, hr_cuda_rows rows, const int32_t *outputs, int count);
void hr_cuda_queue_read(hr_cuda_queue *queue, void *memory, size_t bytes, bool fill);

/* Steps */

typedef struct hr_cuda_place {
    int32_t token, position;
    /* Page n of a group is the step's pages[tables[group] + n]. The state's page 0 is read, and its page 1 written. */
    int32_t tables[HR_STATE_GROUP + 1];
    int32_t type;
    int32_t alone; /* its run has no other token */
    int32_t ahead; /* tokens of its run from here on */
} hr_cuda_place;

typedef struct hr_cuda_embed {
    hr_cuda_matrix tables[3]; /* by token, position and type; the last two may have no data */
    const hr_cuda_place *places;
    float scale;
    hr_cuda_rows out; /* always has `values` */
} hr_cuda_embed;
void hr_cuda_queue_embed(hr_cuda_queue *queue, const hr_cuda_embed *embed, int tokens);

typedef struct hr_cuda_rotation {
    const float *frequencies;
    float *turns; /* [tokens, pairs, cosine and sine] */
    int pairs;    /* 0 for none */
    bool neighbours;
    float scale;
} hr_cuda_rotation;
void hr_cuda_queue_turns(hr_cuda_queue *queue, hr_cuda_rotation rotation, const hr_cuda_place *places, int tokens);

/* Replaces each row's argmax with the token that it draws. */
typedef struct hr_cuda_draws {
    const hr_draw *draws;
    const hr_cuda_place *places;
    const int32_t *outputs; /* the place of each row */
    float *logits;          /* changed by the adjustments */
    float *maxima;          /* scratch: one for each HR_ROW_BLOCK of each row */
    int32_t *lists;         /* likewise */
    int32_t *chosen;
    int vocabulary;
} hr_cuda_draws;
void hr_cuda_queue_draws(hr_cuda_queue *queue, const hr_cuda_draws *draws, int rows, bool adjusts);

/* Gives the host each token's choice at results[position % 2, token], and makes it the token of the next position.
 * With `pages`, each token's two pages of state then change places. */
void hr_cuda_queue_advance(hr_cuda_queue *queue, hr_cuda_place *places, uint8_t **pages, const int32_t *chosen,
                           int32_t *results, int tokens, bool feed);

enum {
    HR_RUN_TOKENS = 16, /* of a run, in one item of attention's work */
    HR_SHORT_RUN = 32,  /* the longest whose tokens may attend alone */
};

/* All that follows the products of a QKV operation. kernels/attention_page.cuh has the layout of a page. */
typedef struct hr_cuda_attention {
    const hr_cuda_place *places;
    uint8_t *const *pages;
    size_t offset; /* of this cache in a page */
    int group, window;
    int heads, kv_heads, head_size;
    bool exact, q8; /* never both */

    float *queries;
    const float *keys, *values;         /* NULL if an earlier operation stored them */
    const float *query_norm, *key_norm; /* or NULL */
    bool norms_values;
    float epsilon;
    hr_cuda_rotation rotation;
    bool fused; /* a token that is alone in its run is normed, rotated and stored by its attention */

    float scale, soft_cap;
    const float *sinks; /* or NULL */
    bool bidirectional;
    hr_cuda_rows out;
    /* The tokens that attend alone, and then the first of each HR_RUN_TOKENS of the other runs. */
    const int32_t *work;
    int alone_count, block_count;
    int most_spans;  /* a power of two up to 16, or a multiple of 16. No token that is alone sees more */
    int spans;       /* if above 0, each span of a token that is alone gets a block, and none has more than this */
    float *partials; /* [alone_count, heads, spans, padded head size + 2] */
} hr_cuda_attention;

static inline size_t hr_cuda_padded_head(size_t size)
{
    return size <= 64 ? 64 : size <= 128 ? 128 : size <= 256 ? 256 : 512;
}

static inline size_t hr_cuda_kv_head_bytes(size_t size, bool exact, bool q8)
{
    const size_t fast_bytes = hr_kv_type_bytes(q8 ? HR_KV_Q8 : HR_KV_F16, hr_cuda_padded_head(size));
    return 2 * HR_PAGE_TOKENS * (exact ? size * sizeof(float) : fast_bytes);
}

/* Norms and rotates Q in place, and stores K and V. */
void hr_cuda_queue_store(hr_cuda_queue *queue, const hr_cuda_attention *attention, int tokens);
void hr_cuda_queue_attention(hr_cuda_queue *queue, const hr_cuda_attention *attention, int tokens);

/* A delta operation. kernels/delta.cu has the layout of its state. */
typedef struct hr_cuda_delta {
    const hr_cuda_place *places;
    uint8_t *const *pages;
    const int32_t *work; /* as attention has it */
    size_t offset;       /* of this state in a page */
    int key_heads, value_heads, key_size, value_size, taps, columns;
    bool tiled;
    const float *in, *gate, *alpha, *beta;
    const float *filter, *rate, *alpha_bias, *norm;
    float epsilon;
    hr_cuda_rows out;
} hr_cuda_delta;

static inline size_t hr_cuda_state_bytes(const hr_state *state)
{
    const size_t history = (state->taps - 1) * hr_state_columns(state);
    return (state->value_heads * HR_MAX_STATE_SIZE * HR_MAX_STATE_SIZE + (history + 31) / 32 * 32) * sizeof(float);
}

void hr_cuda_queue_delta(hr_cuda_queue *queue, const hr_cuda_delta *delta, int work_count);

#ifdef __cplusplus
}
#endif

#endif
