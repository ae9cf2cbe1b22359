// How spans become a head's output.

@group(0) @binding(2) var<storage, read> sinks: array<f32>;
@group(0) @binding(OUT_BINDING) var<storage, read_write> out: array<f32>;

// One quad of a head's output so far, with the largest score and the sum of the weights.
struct Folded {
    sum: vec4f,
    most: f32,
    total: f32,
}

fn folded(before: Folded, span: Folded) -> Folded {
    let top = max(before.most, span.most);
    let kept = decay(before.most - top);
    let taken = decay(span.most - top);
    return Folded(fma(span.sum, vec4(taken), before.sum * kept), top, fma(span.total, taken, before.total * kept));
}

fn before_spans(head: u32) -> Folded {
    if p.has_sinks != 0 {
        return Folded(vec4f(), sinks[head], 1.0);
    }
    return Folded(vec4f(), -0x1p127f, 0.0);
}

fn write_quad(token: u32, head: u32, quad: u32, whole: Folded) {
    let values = whole.sum * (1.0 / whole.total);
    for (var i = 0u; i < 4 && 4 * quad + i < p.head_size; i++) {
        out[token * p.stride + head * p.head_size + 4 * quad + i] = values[i];
    }
}
