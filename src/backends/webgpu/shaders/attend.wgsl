// One span for one token and up to four query heads of one KV head, which so is read once for them all. A thread first
// scores one key. It then sums one quad of the values over every so many keys. A masked key is never read.
// Where no token of the step sees a second span, this writes the output too.

@group(0) @binding(3) var<storage, read> queries: array<f32>;
@group(0) @binding(4) var<storage, read> cache: array<Quad>;
@group(0) @binding(5) var<storage, read_write> partials: array<vec4f>;
const OUT_BINDING = 6;

var<workgroup> by_head: array<mat4x4f, THREADS>; // the queries, and later each thread's sums
var<workgroup> shares: array<vec4f, SPAN>;

// A thread asks for this many quads before it waits for the first. Past the end, the last stands in and counts as zero.
const BATCH = 8u;

fn scores_of(at: u32) -> vec4f {
    var sums = vec4f();
    for (var first = 0u; first < head_quads(); first += BATCH) {
        var batch: array<Quad, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            batch[k] = cache[at + min(first + k, head_quads() - 1) * PAGE_TOKENS];
        }
        for (var k = 0u; k < BATCH; k++) {
            let key = loaded(select(Quad(), batch[k], first + k < head_quads()));
            let q = by_head[first + k];
            sums = fma(q[3], key.wwww, fma(q[2], key.zzzz, fma(q[1], key.yyyy, fma(q[0], key.xxxx, sums))));
        }
    }
    sums *= p.scale;
    return vec4(capped(sums.x, p.cap), capped(sums.y, p.cap), capped(sums.z, p.cap), capped(sums.w, p.cap));
}

// One quad of the values, summed for each head over every `stride`th position from `start` to `end`.
fn weighted(token: u32, kv_head: u32, quad: u32, start: u32, end: u32, stride: u32) -> mat4x4f {
    var sums = mat4x4f();
    for (var first = start; first < end; first += BATCH * stride) {
        var batch: array<Quad, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            batch[k] = cache[value_at(token, min(first + k * stride, end - 1), kv_head) + quad];
        }
        for (var k = 0u; k < BATCH; k++) {
            let v = loaded(select(Quad(), batch[k], first + k * stride < end));
            let w = shares[(first + k * stride) % SPAN];
            sums = mat4x4f(fma(v, w.xxxx, sums[0]), fma(v, w.yyyy, sums[1]), fma(v, w.zzzz, sums[2]),
                           fma(v, w.wwww, sums[3]));
        }
    }
    return sums;
}

fn run(group: u32, thread: u32) {
    let sharing = p.heads / p.kv_heads;
    let teams = (sharing + 3) / 4;
    let team = group % teams;
    let kv_head = group / teams % p.kv_heads;
    let span = group / teams / p.kv_heads % p.spans;
    let token = p.first_token + group / teams / p.kv_heads / p.spans;
    let seen = sight(token);
    let start = (seen.x / SPAN + span) * SPAN;
    if start >= seen.y {
        return;
    }
    let first_head = kv_head * sharing + 4 * team;
    let head_count = min(4, sharing - 4 * team);
    let quads = head_quads();

    var four = mat4x4f();
    if thread < quads {
        let rows = token * p.stride + (first_head + min(vec4u(0, 1, 2, 3), vec4(head_count - 1))) * p.head_size;
        for (var i = 0u; i < 4; i++) {
            let at = rows + min(4 * thread + i, p.head_size - 1);
            let found = vec4(queries[at.x], queries[at.y], queries[at.z], queries[at.w]);
            four[i] = select(vec4f(), found, 4 * thread + i < p.head_size);
        }
    }
    by_head[thread] = four;
    workgroupBarrier();

    let is_seen = start + thread >= seen.x && start + thread < seen.y;
    var scores = vec4f();
    var keys = vec4u();
    if is_seen {
        scores = scores_of(key_at(token, start + thread, kv_head));
        let bits = bitcast<vec4u>(scores);
        keys = vec4(key_of(bits.x), key_of(bits.y), key_of(bits.z), key_of(bits.w));
    }
    keys = group_max(keys);
    let most = bitcast<vec4f>(vec4(bits_of(keys.x), bits_of(keys.y), bits_of(keys.z), bits_of(keys.w)));
    let below = scores - most;
    let weights = select(vec4f(), vec4(decay(below.x), decay(below.y), decay(below.z), decay(below.w)), is_seen);
    shares[thread] = weights;
    let total = group_sum(weights);

    let lanes = min(THREADS / quads, 16);
    let lane = thread / quads;
    let quad = thread % quads;
    if lane < lanes {
        let end = min(start + SPAN, seen.y);
        by_head[thread] = weighted(token, kv_head, quad, max(start, seen.x) + lane, end, lanes);
    }
    workgroupBarrier();
    for (var own = lane; own < head_count && lane < lanes; own += lanes) {
        let head = first_head + own;
        var part = Folded(vec4f(), most[own], total[own]);
        for (var other = 0u; other < lanes; other++) {
            part.sum += by_head[other * quads + quad][own];
        }
        if p.spans == 1 {
            write_quad(token, head, quad, folded(before_spans(head), part));
        } else {
            partials[partial_at(token, head, span) + quad] = part.sum;
        }
    }
    if thread < head_count {
        partials[partial_at(token, first_head + thread, span) + quads] = vec4(most[thread], total[thread], 0.0, 0.0);
    }
}
