/* The norms and the norm pair. A block takes a row.
 *
 * Order: how a row is shared among threads follows from its width alone. */
#include "backends/cuda/kernels/common.cuh"

enum { NORM_THREADS = 1024, WIDE = 0, AHEAD_VALUES = 5120 /* for each processor */ };

/* A thread of a norm owns fours of neighbouring values. A short kernel is a quick one when decoding, so where all is
 * f32, aligned and in whole fours (PLAIN), each is one load. The sums are the same either way. */
struct four {
    float v[4];
};

template <bool PLAIN> DEVICE four load_four(hr_cuda_vector from, size_t start, int column, int width, float plus = 0)
{
    four f = {};
    if (from.data == NULL || column >= width)
        return f;
    if constexpr (PLAIN)
        *(float4 *)f.v = *(const float4 *)((const float *)from.data + start + column);
    UNROLL
    for (int i = 0; i < 4; i++)
        f.v[i] = PLAIN ? f.v[i] + plus : column + i < width ? vector_value(from, start + column + i) + plus : 0;
    return f;
}

template <bool PLAIN> DEVICE void store_four(hr_cuda_rows rows, int token, int column, four f)
{
    if constexpr (PLAIN) {
        store_four(rows, token, column, float4{f.v[0], f.v[1], f.v[2], f.v[3]});
    } else {
        UNROLL
        for (int i = 0; i < 4; i++)
            if (column + i < rows.width)
                store_value(rows, token, column + i, f.v[i]);
    }
}

/* Calls function(column, item) for each of this thread's fours. */
template <int ITEMS, typename Function> DEVICE void each_four(int width, Function function)
{
    if constexpr (ITEMS == WIDE) {
        for (int c = 4 * threadIdx.x; c < width; c += 4 * blockDim.x)
            function(c, 0);
    } else {
        UNROLL
        for (int i = 0; i < ITEMS; i++)
            if (4 * (i * blockDim.x + threadIdx.x) < width)
                function(4 * (i * blockDim.x + threadIdx.x), i);
    }
}

/* Gives a function like `load`, which reads from registers unless the row is WIDE. */
template <int ITEMS, typename Load> DEVICE auto hold(int width, Load load)
{
    if constexpr (ITEMS == WIDE) {
        return load;
    } else {
        four held[ITEMS] = {};
        each_four<ITEMS>(width, [&](int c, int i) { held[i] = load(c, i); });
        return [=](int, int i) { return held[i]; };
    }
}

/* rms(row) is row * x * y. Where the squares overflow or vanish, x is a power of two that mends it. */
template <int ITEMS, typename Row> DEVICE float2 rms_factors(Row row, int width, float epsilon, float (*shared)[32])
{
    float lift = 1, squares;
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
        squares = 0;
        each_four<ITEMS>(width, [&](int c, int i) {
            for (const float value : row(c, i).v)
                squares = fmaf(value * lift, value * lift, squares);
        });
        squares = block_reduce(squares, shared[pass]);
        if (pass == 1 || !(squares > 0x1p120F || (squares < 0x1p-80F && epsilon < 0x1p-60F)))
            break;
        lift = squares > 1 ? 0x1p-80F : 0x1p90F;
    }
    const float size = __fdividef(squares, (float)width) + epsilon * lift * lift;
    return {lift, size == 0 ? 0 : rsqrtf(size)};
}

DEVICE four apply_norm(four x, float2 factors, four weights, four added = {})
{
    UNROLL
    for (int i = 0; i < 4; i++)
        x.v[i] = fmaf(x.v[i] * factors.x * factors.y, weights.v[i], added.v[i]);
    return x;
}

/* For a few rows the weights are loaded first and held. For many, registers are better spent on more blocks, and each
 * keeps memory busy while it sums, by asking for the row that is `ahead` of its own. */
template <int ITEMS, bool PLAIN, int WEIGHT_ITEMS = ITEMS>
static __global__ void __launch_bounds__(NORM_THREADS) norm_kernel(ARGUMENTS hr_cuda_norm n, int ahead)
{
    __shared__ float shared[5][32];
    const int token = blockIdx.x, width = n.post.width;
    const size_t start = (size_t)token * width;
    let_next_kernel_start();
    if (!n.has_fixed_weights)
        wait_for_earlier_kernels();
    const auto w1 =
        hold<WEIGHT_ITEMS>(width, [&](int c, int) { return load_four<PLAIN>(n.w1, 0, c, width, n.one_plus); });
    const auto w2 =
        hold<WEIGHT_ITEMS>(width, [&](int c, int) { return load_four<PLAIN>(n.w2, 0, c, width, n.one_plus); });
    wait_for_earlier_kernels();
    const auto raw = hold<ITEMS>(width, [&](int c, int) { return load_four<PLAIN>({n.x}, start, c, width); });
    const auto added = hold<ITEMS>(width, [&](int c, int) {
        return load_four<PLAIN>({n.residual != NULL ? n.residual + start : n.bias}, 0, c, width);
    });
    if (WEIGHT_ITEMS != ITEMS && token + ahead < gridDim.x && threadIdx.x * 32 < width) {
        const size_t line = start + (size_t)ahead * width + threadIdx.x * 32;
        prefetch_l2(n.x + line);
        if (n.residual != NULL)
            prefetch_l2(n.residual + line);
    }
    float mean = 0;
    if (n.centred) {
        each_four<ITEMS>(width, [&](int c, int i) {
            for (const float value : raw(c, i).v)
                mean = fmaf(value, 0x1p-16F, mean); /* no overflow */
        });
        mean = block_reduce(mean, shared[4]) / (float)width * 0x1p16F;
    }
    const auto x = [&](int c, int i) {
        four f = raw(c, i);
        UNROLL
        for (int j = 0; j < 4; j++)
            f.v[j] -= PLAIN || c + j < width ? mean : 0;
        return f;
    };
    const float2 first = rms_factors<ITEMS>(x, width, n.epsilon, shared);
    const auto normed = [&](int c, int i) {
        four f = apply_norm(x(c, i), first, w1(c, i), added(c, i));
        for (float &value : f.v)
            value *= n.scale != 0 ? n.scale : 1;
        return f;
    };
    each_four<ITEMS>(width, [&](int c, int i) { store_four<PLAIN>(n.post, token, c, normed(c, i)); });
    if (n.w2.data == NULL)
        return;
    const auto post = hold<ITEMS>(width, [&](int c, int i) {
        return ITEMS == WIDE ? load_four<PLAIN>({n.post.values}, start, c, width) : normed(c, i);
    });
    const float2 second = rms_factors<ITEMS>(post, width, n.epsilon, shared + 2);
    each_four<ITEMS>(
        width, [&](int c, int i) { store_four<PLAIN>(n.pre, token, c, apply_norm(post(c, i), second, w2(c, i))); });
}

template <bool PLAIN> static void queue_norm(hr_cuda_queue *queue, const hr_cuda_norm &n, int tokens)
{
    const int fours = ceil_div(n.post.width, 4), ahead = ceil_div(AHEAD_VALUES * queue->processors, n.post.width);
    if (fours <= NORM_THREADS / 2)
        launch(queue, norm_kernel<1, PLAIN>, tokens, round_up(fours, 32), 0, n, ahead);
    else if (fours <= 2 * NORM_THREADS && tokens > queue->processors)
        launch(queue, norm_kernel<2, PLAIN, WIDE>, tokens, round_up(ceil_div(fours, 2), 32), 0, n, ahead);
    else if (fours <= 2 * NORM_THREADS)
        launch(queue, norm_kernel<2, PLAIN>, tokens, round_up(ceil_div(fours, 2), 32), 0, n, ahead);
    else
        launch(queue, norm_kernel<WIDE, PLAIN>, tokens, NORM_THREADS, 0, n, ahead);
}

void hr_cuda_queue_norm(hr_cuda_queue *queue, const hr_cuda_norm *norm, int tokens)
{
    const hr_cuda_norm &n = *norm;
    const void *all[] = {n.x, n.residual, n.bias, n.w1.data, n.w2.data, n.post.values, n.pre.values};
    bool plain = n.post.width % 4 == 0 && n.w1.type == HR_F32 && n.w2.type == HR_F32;
    for (const void *pointer : all)
        plain = plain && (uintptr_t)pointer % sizeof(float4) == 0;
    if (plain)
        queue_norm<true>(queue, n, tokens);
    else
        queue_norm<false>(queue, n, tokens);
}
