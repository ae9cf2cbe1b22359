// The product for many tokens, which is bound by arithmetic. A workgroup has a panel of 64 rows and 64 tokens, and
// stages one group of each in the 16 KiB that every adapter has. A thread then sums 8 rows for 4 tokens: 32 fma for
// each column, from three loads of four neighbours.

// [column][row], and then [column][token]. The tokens are shuffled in fours, so that no two stores share a bank.
var<workgroup> staged: array<f32, 2 * 32 * PANEL>;
const TOKENS_AT = 32 * PANEL;

// Four rows, and the four that are 32 further on, each for four tokens.
var<private> sums: Group;

fn stage_4(at: u32, values: vec4f) {
    staged[at] = values.x;
    staged[at + PANEL] = values.y;
    staged[at + 2 * PANEL] = values.z;
    staged[at + 3 * PANEL] = values.w;
}

fn stage_16(at: u32, values: mat4x4f) {
    stage_4(at, values[0]);
    stage_4(at + 4 * PANEL, values[1]);
    stage_4(at + 8 * PANEL, values[2]);
    stage_4(at + 12 * PANEL, values[3]);
}

fn neighbours(at: u32) -> vec4f {
    return vec4(staged[at], staged[at + 1], staged[at + 2], staged[at + 3]);
}

fn outer(rows: vec4f, tokens: vec4f, start: mat4x4f) -> mat4x4f {
    return mat4x4f(fma(rows, tokens.xxxx, start[0]), fma(rows, tokens.yyyy, start[1]), fma(rows, tokens.zzzz, start[2]),
                   fma(rows, tokens.wwww, start[3]));
}

fn chain_1(rows_at: u32, tokens_at: u32) {
    let tokens = neighbours(tokens_at);
    sums = Group(outer(neighbours(rows_at), tokens, sums.low), outer(neighbours(rows_at + 32), tokens, sums.high));
}

fn chain_4(thread: u32, quad: u32) {
    let rows_at = 4 * (quad * PANEL + thread % 8);
    let tokens_at = TOKENS_AT + 4 * (quad * PANEL + ((thread / 8) ^ quad));
    chain_1(rows_at, tokens_at);
    chain_1(rows_at + PANEL, tokens_at + PANEL);
    chain_1(rows_at + 2 * PANEL, tokens_at + 2 * PANEL);
    chain_1(rows_at + 3 * PANEL, tokens_at + 3 * PANEL);
}

// Half of the threads decode a row each. All load one quad of four tokens, so that neighbours load neighbours.
fn stage(thread: u32, row: u32, rows_of_x: vec4u, g: u32) {
    let quad = thread % 8;
    let at = rows_of_x + 8 * g + quad;
    let loaded = mat4x4f(x[at.x], x[at.y], x[at.z], x[at.w]);
    if thread < PANEL {
        let values = decode(row, g);
        stage_16(thread, values.low);
        stage_16(thread + 16 * PANEL, values.high);
    }
    for (var i = 0u; i < 4; i++) {
        stage_4(TOKENS_AT + 4 * quad * PANEL + ((thread / 8 + 16 * i) ^ (4 * quad)), loaded[i]);
    }
}

fn added(segment: mat4x4f, total: mat4x4f) -> mat4x4f {
    let one = vec4(p.one);
    return mat4x4f(fma(segment[0], one, total[0]), fma(segment[1], one, total[1]), fma(segment[2], one, total[2]),
                   fma(segment[3], one, total[3]));
}

fn scaled(values: mat4x4f, by: vec4f) -> mat4x4f {
    return mat4x4f(values[0] * by.x, values[1] * by.y, values[2] * by.z, values[3] * by.w);
}

fn normalised(job: Job, thread: u32, totals: Group) -> Group {
    for (var i = thread; i < TILE_ROWS * PANEL; i += THREADS) {
        staged[i % TILE_ROWS * PANEL + i / TILE_ROWS] = lane_of_squares(x_row(job, i / TILE_ROWS), i % TILE_ROWS);
    }
    workgroupBarrier();
    var squares = vec4f();
    for (var lane = 0u; lane < TILE_ROWS; lane++) {
        squares = fma(neighbours(lane * PANEL + thread / 8 * 4), vec4(p.one), squares);
    }
    workgroupBarrier();
    let by = vec4(norm_scale(squares.x), norm_scale(squares.y), norm_scale(squares.z), norm_scale(squares.w));
    return Group(scaled(totals.low, by), scaled(totals.high, by));
}

fn run(group: u32, thread: u32) {
    let job = job_of(group, PANEL / TILE_ROWS, PANEL);
    if job.count == 0 {
        return;
    }
    let row = thread % PANEL;
    let team = thread / 8;
    let source = weight_row(job, row);
    let rows_of_x = vec4(x_row(job, team), x_row(job, team + 16), x_row(job, team + 32), x_row(job, team + 48));
    var totals = Group();
    for (var first = 0u; first < p.slices; first += p.segment_slices) {
        sums = Group();
        for (var g = 2 * first; g < 2 * min(first + p.segment_slices, p.slices); g++) {
            stage(thread, source, rows_of_x, g);
            workgroupBarrier();
            if 4 * team < job.count {
                for (var quad = 0u; quad < 8; quad += 2) {
                    chain_4(thread, quad);
                    chain_4(thread, quad + 1);
                }
            }
            workgroupBarrier();
        }
        totals = Group(added(sums.low, totals.low), added(sums.high, totals.high));
    }

    if has(ENDS_NORM) {
        totals = normalised(job, thread, totals);
    }

    // The sums change hands as [token][row], so that neighbouring threads write neighbouring values.
    let low = transpose(totals.low);
    let high = transpose(totals.high);
    for (var i = 0u; i < 4; i++) {
        let at = 4 * team * PANEL + 4 * (thread % 8) + i;
        stage_4(at, low[i]);
        stage_4(at + 32, high[i]);
    }
    workgroupBarrier();
    for (var token = thread / PANEL; token < job.count; token += THREADS / PANEL) {
        let spot = spot_of(job, token, row);
        finish(job, row, spot, operands_at(spot), vec2(staged[token * PANEL + row], staged[token * PANEL + (row | 8)]));
    }
}
