// What attention's three kernels share. heads.wgsl prepares Q, K and V. Keys are cut into spans of SPAN at fixed
// positions. In attend.wgsl, each span that a query sees gives a partial result, and fold.wgsl folds those from left to
// right, in prefill as in decode.

struct Params {
    first_group: u32,
    head_size: u32,
    heads: u32,
    kv_heads: u32,
    page_group: u32,
    stride: u32,

    all_heads: u32, // of Q, and of K and V if there are any
    projected_stride: u32,
    values_at: u32,
    values_stride: u32,
    normed_parts: u32, // a bit for each of Q, K and V
    pairs: u32,
    turns_neighbours: u32,
    turns_at: u32, // [token][pair][cosine, sine]
    epsilon: f32,

    first_token: u32,
    spans: u32, // the most that a token sees
    window: u32,
    is_bidirectional: u32,
    has_sinks: u32,
    scale: f32,
    cap: f32,
}

const STEP_BINDING = 1;

// The first position that a token sees, and the one after the last.
fn sight(token: u32) -> vec2u {
    let next = place(token, PLACE_POSITION) + 1;
    return vec2(select(0, next - p.window, p.window != 0 && next > p.window),
                select(next, place(token, PLACE_RUN_END), p.is_bidirectional != 0));
}

// A partial result is a head's quads, and then one with the largest score and the sum of the weights.
fn partial_at(token: u32, head: u32, span: u32) -> u32 {
    return (((token - p.first_token) * p.heads + head) * p.spans + span) * (head_quads() + 1);
}
