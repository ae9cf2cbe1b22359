// The product for few tokens, which is bound by memory. A workgroup has one tile and TOKENS tokens, of which the last
// may repeat. A thread decodes two rows of one segment in registers, a slice at a time, since the two groups of a slice
// often share their bytes. 8 neighbouring threads load 128 neighbouring bytes.

var<workgroup> segment_sums: array<vec2f, THREADS * TOKENS>;
var<workgroup> squares: array<f32, TILE_ROWS * TOKENS>;
var<workgroup> results: array<f32, TILE_ROWS * TOKENS>;
var<private> rows_of_x: array<u32, TOKENS>;
var<private> sums: array<vec2f, TOKENS>;

fn chain_4(a: vec4f, b: vec4f, at: u32) {
    for (var t = 0u; t < TOKENS; t++) {
        let v = x[rows_of_x[t] + at];
        let half = fma(vec2(a.y, b.y), v.yy, fma(vec2(a.x, b.x), v.xx, sums[t]));
        sums[t] = fma(vec2(a.w, b.w), v.ww, fma(vec2(a.z, b.z), v.zz, half));
    }
}

fn chain_16(a: mat4x4f, b: mat4x4f, at: u32) {
    chain_4(a[0], b[0], at);
    chain_4(a[1], b[1], at + 1);
    chain_4(a[2], b[2], at + 2);
    chain_4(a[3], b[3], at + 3);
}

fn chain_32(a: Group, b: Group, g: u32) {
    chain_16(a.low, b.low, 8 * g);
    chain_16(a.high, b.high, 8 * g + 4);
}

fn chain_slice(row: u32, slice: u32) {
    let even = 2 * slice;
    let odd = even | 1;
    if TYPE == Q6_K && TOKENS == 1 { // its odd group needs every word, so the loads all start at once
        let a = decode(row, odd);
        let b = decode(row + 8, odd);
        chain_32(decode(row, even), decode(row + 8, even), even);
        chain_32(a, b, odd);
    } else {
        chain_32(decode(row, even), decode(row + 8, even), even);
        chain_32(decode(row, odd), decode(row + 8, odd), odd);
    }
}

// The tile's best row for one token: its key, or 0, and its index, whose top bit tells of a NaN in the tile.
fn nominate(job: Job, token: u32) {
    var best = vec2u();
    var faults = 0u;
    for (var row = 0u; row < min(TILE_ROWS, p.rows - job.tile * TILE_ROWS); row++) {
        let key = key_of(bitcast<u32>(results[token * TILE_ROWS + row]));
        let index = job.tile * TILE_ROWS + row;
        faults |= select(0, SIGN, key == NONE);
        best = select(best, vec2(key, index), key != NONE && key > best.x && index != p.skip);
    }
    let at = (job.first + token) * p.notes_stride + 2 * job.tile;
    notes[at] = best.x;
    notes[at + 1] = best.y | faults;
}

fn note_squares(job: Job, token: u32) {
    var sum = select(0.0, p.slack, job.tile == 0);
    for (var row = 0u; row < TILE_ROWS; row++) {
        sum = with_square(sum, results[token * TILE_ROWS + row]);
    }
    notes[(job.first + token) * p.notes_stride + squares_at(p.rows) + job.tile] = bitcast<u32>(sum);
}

fn sum_segment(job: Job, thread: u32) {
    let row = weight_row(job, thread % 8);
    let first = thread / 8 * p.segment_slices;
    for (var t = 0u; t < TOKENS; t++) {
        rows_of_x[t] = x_row(job, t);
    }
    for (var slice = first; slice < min(first + p.segment_slices, p.slices); slice++) {
        chain_slice(row, slice);
    }
    for (var t = 0u; t < TOKENS; t++) {
        segment_sums[t * THREADS + thread] = sums[t];
    }
}

// Of a row, and of the one that is 8 further on.
fn totals_of(token: u32, row: u32) -> vec2f {
    var totals = vec2f();
    for (var s = 0u; s < THREADS / 8; s++) {
        totals = fma(segment_sums[token * THREADS + 8 * s + row % 8], vec2(p.one), totals);
    }
    if has(ENDS_NORM) {
        var sum = 0.0;
        for (var lane = 0u; lane < TILE_ROWS; lane++) {
            sum = fma(squares[token * TILE_ROWS + lane], p.one, sum);
        }
        totals *= norm_scale(sum);
    }
    return select(totals, totals.yy, row >= 8);
}

fn run(group: u32, thread: u32) {
    let job = job_of(group, 1, TOKENS);
    if job.count == 0 {
        return;
    }
    // The first threads also finish a row of a token each.
    let token = thread / TILE_ROWS;
    let row = thread % TILE_ROWS;
    var operands = vec2f();
    if token < job.count {
        operands = operands_at(spot_of(job, token, row));
        if has(ENDS_NORM) {
            squares[thread] = lane_of_squares(x_row(job, token), row);
        }
    }
    sum_segment(job, thread);
    workgroupBarrier();

    if token < job.count {
        let totals = totals_of(token, row);
        let spot = spot_of(job, token, row);
        var result = 0.0;
        if has(WRITES) {
            result = finish(job, row, spot, operands, totals);
        }
        if has(STARTS_NORM) && spot.y != NONE {
            notes[spot.x * p.notes_stride + spot.y] = bitcast<u32>(result * operands.y);
        }
        results[thread] = select(result, totals.x, has(CHOOSES));
    }
    if has(CHOOSES | STARTS_NORM) {
        workgroupBarrier();
        if thread < job.count && has(CHOOSES) {
            nominate(job, thread);
        } else if thread < job.count {
            note_squares(job, thread);
        }
    }
}
