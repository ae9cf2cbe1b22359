// The norm pair, and a plan's single norms, which are its first half. A workgroup has one row, or one piece of a row.
// A thread has four values at a time, THREADS apart, so a row needs no alignment. Buffers may be the same: a thread
// reads a value before it writes in its place, and the second half reads only `post`.
//
// One row is bound by the waits for memory. So a thread loads its first HELD quads at once, and keeps them.

struct Params {
    first_group: u32,
    width: u32,
    pieces: u32,
    stride: u32,
    x_at: u32,
    residual_at: u32, // or NONE
    post_at: u32,
    pre_at: u32, // or NONE
    w1_at: u32,
    w1_type: u32,
    w2_at: u32,
    w2_type: u32,
    is_centred: u32,
    has_bias: u32, // which is in `w2`
    epsilon: f32,
    weight_offset: f32,
    post_scale: f32,
}

@group(0) @binding(1) var<storage, read> w1: array<u32>;
@group(0) @binding(2) var<storage, read> w2: array<u32>;
@group(0) @binding(3) var<storage, read_write> x: array<f32>;
@group(0) @binding(4) var<storage, read_write> residual: array<f32>;
@group(0) @binding(5) var<storage, read_write> post: array<u32>;
@group(0) @binding(6) var<storage, read_write> pre: array<u32>;

const SPREAD = vec4u(0, 1, 2, 3) * THREADS;
const STRIDE = 4 * THREADS;
const HELD = 4u;
alias Held = array<vec4f, HELD>;

const X = 0;
const RESIDUAL = 1;
const POST = 2;
const W1 = 3;
const W2 = 4;
var<private> row: u32;
var<private> centre: f32;

fn value_of(operand: i32, i: u32) -> f32 {
    switch operand {
        case X: {
            let value = x[p.x_at + row + i];
            return select(value, value - centre, p.is_centred != 0);
        }
        case RESIDUAL: {
            return residual[p.residual_at + row + i];
        }
        case POST: {
            return bitcast<f32>(post[p.post_at + row + i]);
        }
        case W1: {
            return element_of(w1[p.w1_at + word_of(i, p.w1_type)], i, p.w1_type) + p.weight_offset;
        }
        default: {
            return element_of(w2[p.w2_at + word_of(i, p.w2_type)], i, p.w2_type) + p.weight_offset;
        }
    }
}

// Past the end of the row, the last value stands in.
fn quad_of(operand: i32, i: u32) -> vec4f {
    let c = min(i + SPREAD, vec4(p.width - 1));
    return vec4(value_of(operand, c.x), value_of(operand, c.y), value_of(operand, c.z), value_of(operand, c.w));
}

fn held_of(operand: i32, thread: u32) -> Held {
    return Held(quad_of(operand, thread), quad_of(operand, thread + STRIDE), quad_of(operand, thread + 2 * STRIDE),
                quad_of(operand, thread + 3 * STRIDE));
}

fn inside(i: u32, values: vec4f) -> vec4f {
    return bitcast<vec4f>(select(vec4u(), bitcast<vec4u>(values), i + SPREAD < vec4(p.width)));
}

// Only a row whose plain squares overflow or vanish is read again, for the other scales.
fn rms_of_row(operand: i32, held: Held, thread: u32) -> Rms {
    var plain = vec4f();
    for (var k = 0u; k < HELD; k++) {
        let values = inside(thread + k * STRIDE, held[k]);
        plain = fma(values, values, plain);
    }
    for (var i = thread + HELD * STRIDE; i < p.width; i += STRIDE) {
        let values = inside(i, quad_of(operand, i));
        plain = fma(values, values, plain);
    }
    var squares = group_sum(vec4(dot(plain, vec4(1.0)), 0.0, 0.0, 0.0));
    if overflowed(squares.x) || vanished(squares.x) {
        squares = vec4f();
        for (var i = thread; i < p.width; i += STRIDE) {
            squares += squares_of(inside(i, quad_of(operand, i)));
        }
        squares = group_sum(squares);
    }
    return rms_of(squares, p.width, p.epsilon);
}

fn write(is_post: bool, i: u32, bits: vec4u) {
    for (var k = 0u; k < 4; k++) {
        if i + k * THREADS < p.width {
            if is_post {
                post[p.post_at + row + i + k * THREADS] = bits[k];
            } else {
                pre[p.pre_at + row + i + k * THREADS] = bits[k];
            }
        }
    }
}

fn write_post(i: u32, normal: vec4u, added: vec4f) -> vec4f {
    let sum = bitcast<vec4u>((added + bitcast<vec4f>(normal)) * p.post_scale);
    let bits = select(normal, sum, p.residual_at != NONE || p.has_bias != 0);
    write(true, i, bits);
    return bitcast<vec4f>(bits);
}

fn mean_of_x(thread: u32) -> f32 {
    var sums = vec4f();
    for (var i = thread; i < p.width; i += STRIDE) {
        sums += inside(i, quad_of(X, i));
    }
    let mean = dot(group_sum(sums), vec4(1.0)) / f32(p.width);
    return select(mean, value_of(X, 0), p.width == 1); // a division by 1 need not be exact
}

fn run(group: u32, thread: u32) {
    row = group / p.pieces * p.stride + group % p.pieces * p.width;
    if p.is_centred != 0 {
        centre = mean_of_x(thread);
    }
    var added = Held();
    if p.residual_at != NONE {
        added = held_of(RESIDUAL, thread);
    } else if p.has_bias != 0 {
        added = held_of(W2, thread);
    }
    var values = held_of(X, thread);
    var weights = held_of(W1, thread);
    var rms = rms_of_row(X, values, thread);
    for (var k = 0u; k < HELD; k++) {
        values[k] = write_post(thread + k * STRIDE, normed(rms, values[k], weights[k]), added[k]);
    }
    for (var i = thread + HELD * STRIDE; i < p.width; i += STRIDE) {
        var more = vec4f();
        if p.residual_at != NONE {
            more = quad_of(RESIDUAL, i);
        } else if p.has_bias != 0 {
            more = quad_of(W2, i);
        }
        write_post(i, normed(rms, quad_of(X, i), quad_of(W1, i)), more);
    }
    if p.pre_at == NONE {
        return;
    }
    weights = held_of(W2, thread);
    rms = rms_of_row(POST, values, thread);
    for (var k = 0u; k < HELD; k++) {
        write(false, thread + k * STRIDE, normed(rms, values[k], weights[k]));
    }
    for (var i = thread + HELD * STRIDE; i < p.width; i += STRIDE) {
        write(false, i, normed(rms, quad_of(POST, i), quad_of(W2, i)));
    }
}
