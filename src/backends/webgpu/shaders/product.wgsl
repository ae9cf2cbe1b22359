// What the two product kernels share: which work a workgroup has, and what becomes of a sum.
//
// The order of a sum follows from the number of columns alone. They are cut into at most SEGMENTS segments of whole
// slices, and a slice is two groups. A segment is one chain of fma from zero, column by column, and the segments are
// added from left to right. Rows of `x` are aligned to 16 bytes, and padded with zeros to whole slices.

struct Params {
    first_group: u32,
    slices: u32,
    segment_slices: u32,
    tile_words: u32,
    first_tile: u32, // the tiles that `weights` holds
    end_tile: u32,
    expert_tiles: u32, // 0 if there are no experts
    rows: u32,
    tokens: u32,
    jobs: u32,
    jobs_at: u32,
    order_at: u32,
    uses_of_x: u32, // this many neighbouring rows of `out` come from one row of `x`
    x_at: u32,
    x_stride: u32,
    out_at: u32,
    out_stride: u32,
    bias_at: u32,
    bias_type: u32,
    addend_stride: u32,
    factor_at: u32,
    factor_stride: u32,
    factor_step: u32,
    activation: u32,
    options: u32,
    skip: u32,
    notes_stride: u32,
    slack: f32, // with STARTS_NORM, the epsilons
    root: f32,  // with ENDS_NORM, that of the number of columns, made smaller as the values were
    alpha: f32,
    cap: f32,
    one: f32, // unknown to the compiler, which so cannot reorder the sum of the segments
}

@group(0) @binding(2) var<storage, read> x: array<vec4f>;
@group(0) @binding(3) var<storage, read> bias: array<u32>;
@group(0) @binding(4) var<storage, read> addend: array<f32>;
@group(0) @binding(5) var<storage, read> factor: array<f32>; // or the weights of a norm
@group(0) @binding(6) var<storage, read> routes: array<u32>;
@group(0) @binding(7) var<storage, read_write> out: array<f32>;
@group(0) @binding(8) var<storage, read_write> notes: array<u32>; // an argmax's candidates, or half-normed rows

// Some tiles of one matrix, times some tokens.
struct Job {
    tile: u32,   // in its matrix
    stored: u32, // among all the experts' tiles
    first: u32,
    count: u32,
}

fn has(option: u32) -> bool {
    return (p.options & option) != 0;
}

// Neighbouring workgroups have the same weights, which so come from memory once.
fn job_of(group: u32, tiles: u32, most_tokens: u32) -> Job {
    var turn = group;
    if p.jobs > 1 { // a division is slow, and the first load waits for it
        turn /= p.jobs;
    }
    let index = group - turn * p.jobs;
    let tile = turn * tiles;
    if p.expert_tiles == 0 {
        let first = index * most_tokens;
        return Job(p.first_tile + tile, p.first_tile + tile, first, min(most_tokens, p.tokens - first));
    }
    let at = p.jobs_at + 3 * index;
    let stored = routes[at] * p.expert_tiles + tile;
    return Job(tile, stored, routes[at + 1], select(0, routes[at + 2], stored >= p.first_tile && stored < p.end_tile));
}

// The row of `out` for one of a job's tokens.
fn member(job: Job, token: u32) -> u32 {
    if p.expert_tiles == 0 {
        return job.first + token;
    }
    return routes[p.order_at + job.first + token];
}

fn x_row(job: Job, token: u32) -> u32 {
    var line = member(job, min(token, job.count - 1));
    if p.uses_of_x > 1 {
        line /= p.uses_of_x;
    }
    return p.x_at + line * p.x_stride;
}

fn weight_row(job: Job, row: u32) -> u32 {
    return CODEBOOK_WORDS + (job.stored - p.first_tile + row / TILE_ROWS) * p.tile_words + row % TILE_ROWS;
}

// The second half of a norm, as halves.wgsl has it. Each of TILE_ROWS lanes adds some of a row's notes, and the lanes
// are then added from left to right.
fn lane_of_squares(row_of_x: u32, lane: u32) -> f32 {
    var sum = 0.0;
    for (var i = lane; i < p.slices; i += TILE_ROWS) {
        let four = x[row_of_x + SLICE / 4 * p.slices + i];
        sum = fma(four.w, p.one, fma(four.z, p.one, fma(four.y, p.one, fma(four.x, p.one, sum))));
    }
    return sum;
}

fn norm_scale(squares: f32) -> f32 {
    let scale = bitcast<u32>(inverseSqrt(squares) * p.root);
    return bitcast<f32>(scale | select(0, NOT_A_NUMBER, bitcast<u32>(squares) >= INFINITE));
}

// Half of erfc(|x| / sqrt(2)), by formula 7.1.26 of Abramowitz and Stegun.
fn normal_tail(x: f32) -> f32 {
    let t = 1.0 / fma(abs(x), 0.3275911 * 0.70710678, 1.0);
    let series = fma(fma(fma(fma(1.061405429, t, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592);
    return series * t * decay(-0.5 * x * x) * 0.5;
}

fn activated(value: f32) -> f32 {
    var y = value;
    var inner = value;
    switch p.activation {
        case IDENTITY: {
            return y;
        }
        case TANH: {
            return safe_tanh(y);
        }
        case GELU_ERF: {
            let tail = normal_tail(y);
            return select(fma(-y, tail, y), y * tail, y < 0.0);
        }
        case GELU_TANH: {
            inner = y * fma(y * y, 0.044715 * 1.59576912, 1.59576912);
        }
        case CLAMPED_SWIGLU: {
            y = select(min(y, swiglu_constants().y), y, is_nan(bitcast<u32>(y)));
            inner = y * swiglu_constants().x;
        }
        default: {}
    }
    return select(y, 1.0, p.activation == SIGMOID) * sigmoid(inner);
}

fn biased(job: Job, row: u32, sum: f32) -> f32 {
    var added = 0.0;
    if has(BIASED) {
        let index = job.stored * TILE_ROWS + row;
        added = element_of(bias[p.bias_at + word_of(index, p.bias_type)], index, p.bias_type);
    }
    return fma(sum, p.alpha, added);
}

// Where the result of a job's row goes: a row of `out`, and a column or NONE. In a paired matrix, each tile is 8 rows
// of a gate and then their 8 up rows.
fn spot_of(job: Job, token: u32, row: u32) -> vec2u {
    let packed = job.tile * TILE_ROWS + row;
    let column = select(packed, packed / TILE_ROWS * 8 + row % 8, has(PAIRED));
    if token >= job.count || column >= p.rows || (has(PAIRED) && row % TILE_ROWS >= 8) {
        return vec2(0, NONE);
    }
    return vec2(member(job, token), column);
}

// What a result is added to, and its factor. They do not depend on the sum, and so can be loaded before it.
fn operands_at(spot: vec2u) -> vec2f {
    var operands = vec2(0.0, 1.0);
    if spot.y != NONE && has(ACCUMULATES) {
        operands.x = out[p.out_at + spot.x * p.out_stride + spot.y];
    }
    if spot.y != NONE && has(MULTIPLIED | STARTS_NORM) {
        operands.y = factor[p.factor_at + spot.x * p.factor_stride + spot.y * p.factor_step];
    }
    return operands;
}

// Writes a result and gives it, or 0. `sums` has the row's, and that of its up row.
fn finish(job: Job, row: u32, spot: vec2u, operands: vec2f, sums: vec2f) -> f32 {
    if spot.y == NONE {
        return 0.0;
    }
    var y = biased(job, row, sums.x);
    if has(ADDED) {
        y = fma(addend[spot.x * p.addend_stride + spot.y], p.one, y);
    }
    var by = select(1.0, operands.y, has(MULTIPLIED));
    if has(PAIRED) {
        by = biased(job, row + 8, sums.y);
    }
    if p.activation == CLAMPED_SWIGLU && !is_nan(bitcast<u32>(by)) {
        by = clamp(by, -swiglu_constants().y, swiglu_constants().y) + 1.0;
    }
    let result = fma(capped(activated(y), p.cap), by, operands.x);
    out[p.out_at + spot.x * p.out_stride + spot.y] = result;
    return result;
}
