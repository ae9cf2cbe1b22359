// What follows the projections of Q, K and V: a workgroup norms one head of one token, turns it, and stores it.
// A thread has one quad. The sines come from the host, since a GPU's own are coarse at far positions.

@group(0) @binding(2) var<storage, read> projected: array<f32>;
@group(0) @binding(3) var<storage, read> values: array<f32>; // which may be the same
@group(0) @binding(4) var<storage, read> q_norm: array<vec4f>;
@group(0) @binding(5) var<storage, read> k_norm: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> out: array<f32>;
@group(0) @binding(7) var<storage, read_write> cache: array<Quad>;

const Q = 0u;
const K = 1u;
const V = 2u;
var<workgroup> head_values: array<f32, 4 * THREADS>;

// It has no branch, so that the loads of four overlap.
fn turned(token: u32, i: u32) -> f32 {
    let j = min(i, 2 * p.pairs - 1);
    let neighbours = p.turns_neighbours != 0;
    let is_second = select(j >= p.pairs, j % 2 == 1, neighbours);
    let pair = select(j - select(0, p.pairs, is_second), j / 2, neighbours);
    let other = head_values[select(select(j + p.pairs, pair, is_second), j ^ 1, neighbours)];
    let at = p.turns_at + 2 * (token * p.pairs + pair);
    return fma(head_values[j], bitcast<f32>(described[at]),
               select(-other, other, is_second) * bitcast<f32>(described[at + 1]));
}

fn run(group: u32, thread: u32) {
    let token = group / p.all_heads;
    let head = group % p.all_heads;
    let part = u32(head >= p.heads) + u32(head >= p.heads + p.kv_heads);
    let kv_head = head - p.heads - select(0, p.kv_heads, part == V);
    let position = place(token, PLACE_POSITION);
    let own = 4 * thread + vec4u(0, 1, 2, 3);
    let is_inside = own < vec4(p.head_size);
    let columns = min(own, vec4(p.head_size - 1));
    var quad: vec4f;
    if part == V {
        let at = p.values_at + token * p.values_stride + kv_head * p.head_size + columns;
        quad = vec4(values[at.x], values[at.y], values[at.z], values[at.w]);
    } else {
        let at = token * p.projected_stride + head * p.head_size + columns;
        quad = vec4(projected[at.x], projected[at.y], projected[at.z], projected[at.w]);
    }
    quad = select(vec4f(), quad, is_inside);
    if ((p.normed_parts >> part) & 1) != 0 {
        var weights = vec4(1.0);
        if is_inside.x && part == Q {
            weights = q_norm[thread];
        } else if is_inside.x && part == K {
            weights = k_norm[thread];
        }
        quad = bitcast<vec4f>(normed(rms_of(group_sum(squares_of(quad)), p.head_size, p.epsilon), quad, weights));
    }
    if part != V && p.pairs > 0 {
        for (var i = 0u; i < 4; i++) {
            head_values[own[i]] = quad[i];
        }
        workgroupBarrier();
        let turn = vec4(turned(token, own.x), turned(token, own.y), turned(token, own.z), turned(token, own.w));
        quad = select(quad, turn, own < vec4(2 * p.pairs));
    }
    if part == Q {
        for (var i = 0u; i < 4 && is_inside[i]; i++) {
            out[token * p.stride + head * p.head_size + own[i]] = quad[i];
        }
    } else if is_inside.x {
        let as_key = key_at(token, position, kv_head) + thread * PAGE_TOKENS;
        let as_value = value_at(token, position, kv_head) + thread;
        cache[select(as_value, as_key, part == K)] = stored(select(vec4f(), quad, is_inside));
    }
}
