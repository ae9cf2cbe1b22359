// The first half of a norm, where no product can do it. A thread has TILE_ROWS values of one token.

struct Params {
    first_group: u32,
    tokens: u32,
    width: u32,
    in_stride: u32,
    out_stride: u32,
    slack: f32,
}

@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(0) @binding(2) var<storage, read> weights: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> squares: array<f32>; // the same buffer

fn run(group: u32, thread: u32) {
    let tiles = (p.width + TILE_ROWS - 1) / TILE_ROWS;
    let token = (group * THREADS + thread) / tiles;
    let tile = (group * THREADS + thread) % tiles;
    if token >= p.tokens {
        return;
    }
    let at = token * p.in_stride / 4 + 4 * tile;
    let values = mat4x4f(x[at], x[at + 1], x[at + 2], x[at + 3]);
    var sum = select(0.0, p.slack, tile == 0);
    for (var i = 0u; i < 4; i++) {
        let v = values[i];
        sum = with_square(with_square(with_square(with_square(sum, v.x), v.y), v.z), v.w);
        out[token * p.out_stride / 4 + 4 * tile + i] = v * weights[min(4 * tile + i, (p.width - 1) / 4)];
    }
    squares[token * p.out_stride + squares_at(p.width) + tile] = sum;
}
