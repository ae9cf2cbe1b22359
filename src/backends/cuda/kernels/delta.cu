/* Gated DeltaNet. A block takes one value head through one run, with its state in registers.
 *
 * Four neighbouring threads own a column of S, padded to 128 x 128, and each has 8 fours of its keys. A page holds the
 * heads as [head, which four, thread], and then the last inputs as [taps - 1, columns]. Tokens come in chunks: warps
 * first share the convolutions of a chunk, then all step through it together, and then they share its norms.
 *
 * Order: a token's arithmetic is the same wherever it lies in its chunk or its run. */
#include "backends/cuda/kernels/common.cuh"

enum { SIZE = HR_MAX_STATE_SIZE, THREADS = 4 * SIZE, WARPS = THREADS / 32, FOURS = SIZE / 16, CHUNK = 16 };
enum { QUERY, KEY, VALUE, PARTS };

struct delta_shared {
    float parts[CHUNK][PARTS][SIZE]; /* the value gives way to the result */
    float decay[CHUNK], beta[CHUNK];
};

struct delta_run {
    int token, count, head, key_head;
    const float *history; /* NULL at the start of a text */
};

DEVICE int part_size(const hr_cuda_delta &d, int part)
{
    return part == VALUE ? d.value_size : d.key_size;
}

DEVICE int part_column(const hr_cuda_delta &d, const delta_run &run, int part)
{
    return part * d.key_heads * d.key_size + (part == VALUE ? run.head : run.key_head) * part_size(d, part);
}

/* Token `index` of the run, which lies in the history if it is negative. */
DEVICE float input_at(const hr_cuda_delta &d, const delta_run &run, int index, int column)
{
    if (index >= 0)
        return d.in[(size_t)(run.token + index) * d.columns + column];
    return run.history != NULL ? run.history[(d.taps - 1 + index) * d.columns + column] : 0;
}

DEVICE float sigmoid(float x)
{
    return __fdividef(1, 1 + expf(-x));
}

/* A warp prepares one part of one token. */
DEVICE void convolve(const hr_cuda_delta &d, const delta_run &run, int index, int part, float *to)
{
    float own[SIZE / 32], inputs[SIZE / 32][HR_MAX_TAPS], filter[SIZE / 32][HR_MAX_TAPS], squares = 0;
    UNROLL
    for (int i = 0; i < SIZE / 32; i++) {
        const int at = 32 * i + lane_id(), column = part_column(d, run, part) + at;
        UNROLL
        for (int tap = 0; tap < HR_MAX_TAPS; tap++) {
            const bool exists = tap < d.taps && at < part_size(d, part);
            filter[i][tap] = exists ? d.filter[column * d.taps + tap] : 0;
            inputs[i][tap] = exists ? input_at(d, run, index + tap + 1 - d.taps, column) : 0;
        }
    }
    UNROLL
    for (int i = 0; i < SIZE / 32; i++) {
        float sum = 0;
        UNROLL
        for (int tap = 0; tap < HR_MAX_TAPS; tap++)
            sum = fmaf(filter[i][tap], inputs[i][tap], sum);
        own[i] = sum * sigmoid(sum);
        squares = fmaf(own[i], own[i], squares);
    }
    const float unit = rsqrtf(lanes_sum(squares) + 1e-6F);
    const float factor = part == VALUE ? 1 : part == KEY ? unit : unit * rsqrtf((float)d.key_size);
    UNROLL
    for (int i = 0; i < SIZE / 32; i++)
        to[32 * i + lane_id()] = own[i] * factor;
}

DEVICE void prepare_chunk(const hr_cuda_delta &d, const delta_run &run, int first, int count, delta_shared &shared)
{
    if (warp_id() == WARPS - 1 && lane_id() < count) {
        const size_t at = (size_t)(run.token + first + lane_id()) * d.value_heads + run.head;
        const float x = d.alpha[at] + d.alpha_bias[run.head];
        shared.decay[lane_id()] = expf(d.rate[run.head] * (x > 20 ? x : log1pf(expf(x))));
        shared.beta[lane_id()] = sigmoid(d.beta[at]);
    }
    ROLLED
    for (int i = warp_id(); i < count * PARTS; i += WARPS)
        convolve(d, run, first + i / PARTS, i % PARTS, shared.parts[i / PARTS][i % PARTS]);
}

DEVICE void add_products(float4 &sums, float4 a, float4 b)
{
    sums = {fmaf(a.x, b.x, sums.x), fmaf(a.y, b.y, sums.y), fmaf(a.z, b.z, sums.z), fmaf(a.w, b.w, sums.w)};
}

DEVICE float column_sum(float4 sums)
{
    return lanes_sum(sums.x + sums.y + (sums.z + sums.w), 1, 2);
}

DEVICE void step_token(float4 (&state)[FOURS], delta_shared &shared, int t)
{
    const float decay = shared.decay[t];
    float *value = &shared.parts[t][VALUE][threadIdx.x / 4];
    float4 keys[FOURS], recalled = {}, result = {};
    UNROLL
    for (int i = 0; i < FOURS; i++) {
        keys[i] = ((const float4 *)shared.parts[t][KEY])[4 * i + quad_lane()];
        state[i] = {state[i].x * decay, state[i].y * decay, state[i].z * decay, state[i].w * decay};
        add_products(recalled, state[i], keys[i]);
    }
    const float change = (*value - column_sum(recalled)) * shared.beta[t];
    UNROLL
    for (int i = 0; i < FOURS; i++) {
        add_products(state[i], keys[i], {change, change, change, change});
        add_products(result, state[i], ((const float4 *)shared.parts[t][QUERY])[4 * i + quad_lane()]);
    }
    const float sum = column_sum(result);
    __syncwarp();
    if (quad_lane() == 0)
        *value = sum;
}

/* What a warp needs to finish one token. It is loaded early, so that it has come by the time of the result. */
struct result_gate {
    float gates[SIZE / 32], weights[SIZE / 32];

    __device__ __forceinline__ void load(const hr_cuda_delta &d, int token, int head)
    {
        UNROLL
        for (int i = 0; i < SIZE / 32; i++) {
            const int at = min(32 * i + lane_id(), d.value_size - 1);
            gates[i] = d.gate[(size_t)token * d.out.width + head * d.value_size + at];
            weights[i] = d.norm[at];
        }
    }

    __device__ __forceinline__ void finish(const hr_cuda_delta &d, int token, int head, const float *result) const
    {
        float squares = 0;
        UNROLL
        for (int i = 0; i < SIZE / 32; i++)
            squares = fmaf(result[32 * i + lane_id()], result[32 * i + lane_id()], squares);
        const float mean = lanes_sum(squares) / (float)d.value_size + d.epsilon, factor = mean == 0 ? 0 : rsqrtf(mean);
        UNROLL
        for (int i = 0; i < SIZE / 32; i++)
            if (32 * i + lane_id() < d.value_size)
                store_value(d.out, token, head * d.value_size + 32 * i + lane_id(),
                            result[32 * i + lane_id()] * factor * weights[i] * (gates[i] * sigmoid(gates[i])));
    }
};

/* Of the value heads that share a key head, the first keeps its queries and keys. */
DEVICE void keep_history(const hr_cuda_delta &d, const delta_run &run, float *history)
{
    const int part = PARTS - threadIdx.x / SIZE, at = threadIdx.x % SIZE; /* the first warps have other work */
    const bool is_first = d.tiled ? run.head < d.key_heads : run.head % (d.value_heads / d.key_heads) == 0;
    if (part == PARTS || at >= part_size(d, part) || (part != VALUE && !is_first))
        return;
    const int column = part_column(d, run, part) + at;
    float kept[HR_MAX_TAPS - 1];
    UNROLL
    for (int row = 0; row < HR_MAX_TAPS - 1; row++)
        kept[row] = row < d.taps - 1 ? input_at(d, run, run.count + row + 1 - d.taps, column) : 0;
    UNROLL
    for (int row = 0; row < HR_MAX_TAPS - 1; row++)
        if (row < d.taps - 1)
            history[row * d.columns + column] = kept[row];
}

/* The grid is [value heads, attention's work], of which only a run's first item has anything to do. */
static __global__ void __launch_bounds__(THREADS) delta_kernel(ARGUMENTS hr_cuda_delta d)
{
    static_assert(CHUNK <= WARPS);
    __shared__ __align__(16) delta_shared shared;
    let_next_kernel_start();
    const int token = d.work[blockIdx.y], head = blockIdx.x;
    if (token != 0 && d.places[token - 1].ahead != 1)
        return;
    const hr_cuda_place &place = d.places[token];
    uint8_t *const *pages = d.pages + place.tables[HR_STATE_GROUP];
    const float *from = place.position != 0 ? (const float *)(pages[0] + d.offset) : NULL;
    float *to = (float *)(pages[1] + d.offset);
    const int history_at = d.value_heads * SIZE * SIZE, state_at = head * FOURS * THREADS + threadIdx.x;
    const delta_run run = {token, place.ahead, head,
                           d.tiled ? head % d.key_heads : head / (d.value_heads / d.key_heads),
                           from != NULL ? from + history_at : NULL};
    /* An earlier step wrote the state, so it can be read before the wait. */
    float4 state[FOURS];
    UNROLL
    for (int i = 0; i < FOURS; i++)
        state[i] = from != NULL ? __ldcg((const float4 *)from + state_at + i * THREADS) : float4{};
    if (const int part = threadIdx.x / SIZE; part < PARTS && threadIdx.x % SIZE < part_size(d, part)) {
        const int column = part_column(d, run, part) + threadIdx.x % SIZE;
        prefetch_l1(d.filter + column * d.taps);
        for (int row = 0; from != NULL && row < d.taps - 1; row++)
            prefetch_l1(run.history + row * d.columns + column);
    }
    wait_for_earlier_kernels();
    keep_history(d, run, to + history_at);
    for (int first = 0; first < run.count; first += CHUNK) {
        const int count = min(run.count - first, CHUNK);
        result_gate gate;
        gate.load(d, token + first + min(warp_id(), count - 1), head);
        prepare_chunk(d, run, first, count, shared);
        __syncthreads();
        ROLLED
        for (int t = 0; t < count; t++)
            step_token(state, shared, t);
        __syncthreads();
        if (warp_id() < count)
            gate.finish(d, token + first + warp_id(), head, shared.parts[warp_id()][VALUE]);
        if (first + CHUNK < run.count)
            __syncthreads();
    }
    UNROLL
    for (int i = 0; i < FOURS; i++)
        ((float4 *)to)[state_at + i * THREADS] = state[i];
}

void hr_cuda_queue_delta(hr_cuda_queue *queue, const hr_cuda_delta *delta, int work_count)
{
    launch(queue, delta_kernel, dim3(delta->value_heads, work_count), THREADS, 0, *delta);
}
