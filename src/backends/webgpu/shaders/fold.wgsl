// Folds a token's spans, from left to right. A thread has one quad of one head.

@group(0) @binding(3) var<storage, read> partials: array<vec4f>;
const OUT_BINDING = 4;

fn run(group: u32, thread: u32) {
    let quads = head_quads();
    let groups = (p.heads * quads + THREADS - 1) / THREADS;
    let token = p.first_token + group / groups;
    let head = (group % groups * THREADS + thread) / quads;
    let quad = (group % groups * THREADS + thread) % quads;
    if head >= p.heads {
        return;
    }
    var whole = before_spans(head);
    let seen = sight(token);
    for (var span = 0u; (seen.x / SPAN + span) * SPAN < seen.y; span++) {
        let at = partial_at(token, head, span);
        let note = partials[at + quads];
        whole = folded(whole, Folded(partials[at + quad], note.x, note.y));
    }
    write_quad(token, head, quad, whole);
}
