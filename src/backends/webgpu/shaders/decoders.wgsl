// A decoder for each weight type: it gives the 32 values of a row's group. formats/blocks.h defines the types, and
// weights.c the layout: a row is words of 16 bytes, and the same word of a tile's TILE_ROWS rows lies side by side.
// `block` is the index of the first word of the group's block, and `g` the group's number in the block.

@group(0) @binding(1) var<storage, read> weights: array<vec4u>;

struct Group {
    low: mat4x4f, // values 0 to 15, four to a column
    high: mat4x4f,
}

fn wide(block: u32, index: u32) -> vec4u {
    return weights[block + index * TILE_ROWS];
}

// The 32 bits that hold a byte, shifted so that this byte is the lowest.
fn from_byte(block: u32, byte: u32) -> u32 {
    return weights[block + byte / 16 * TILE_ROWS][byte / 4 % 4] >> (byte % 4 * 8);
}

fn half_at(block: u32, byte: u32) -> f32 {
    return unpack2x16float(from_byte(block, byte)).x;
}

fn bytes_of(word: u32) -> vec4u {
    return (vec4(word) >> vec4u(0, 8, 16, 24)) & vec4(255u);
}

// The masked bits of each byte, times 2^-24. They are read as subnormal f16, two at a time, which is exact and which a
// GPU converts more quickly than integers.
fn masked(word: u32, mask: u32) -> vec4f {
    let even = unpack2x16float(word & (mask * 0x10001));
    let odd = unpack2x16float((word >> 8) & (mask * 0x10001));
    return vec4(even.x, odd.x, even.y, odd.y);
}

// step * code + base, for a code of `count` bits from bit `first` of each of 16 bytes.
fn affine(codes: vec4u, first: u32, count: u32, step: f32, base: f32) -> mat4x4f {
    let mask = ((1u << count) - 1) << first;
    let steps = vec4(step * bitcast<f32>((127 + 24 - first) << 23));
    let bases = vec4(base);
    return mat4x4f(fma(masked(codes.x, mask), steps, bases), fma(masked(codes.y, mask), steps, bases),
                   fma(masked(codes.z, mask), steps, bases), fma(masked(codes.w, mask), steps, bases));
}

// In each byte, `count` bits from bit `first`, moved to bit `to`.
fn plane(bytes: vec4u, first: u32, count: u32, to: u32) -> vec4u {
    return ((bytes >> vec4(first)) & vec4(((1u << count) - 1) * 0x01010101)) << vec4(to);
}

// Floats. A block is one group.

fn four_floats(block: u32, first: u32) -> mat4x4f {
    return mat4x4f(bitcast<vec4f>(wide(block, first)), bitcast<vec4f>(wide(block, first + 1)),
                   bitcast<vec4f>(wide(block, first + 2)), bitcast<vec4f>(wide(block, first + 3)));
}

fn decode_F32(block: u32, g: u32) -> Group {
    return Group(four_floats(block, 0), four_floats(block, 4));
}

fn four_halves(words: vec2u, is_brain: bool) -> vec4f {
    if is_brain {
        return bitcast<vec4f>(vec4(words.x << 16, words.x & 0xffff0000, words.y << 16, words.y & 0xffff0000));
    }
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn halves(a: vec4u, b: vec4u, is_brain: bool) -> mat4x4f {
    return mat4x4f(four_halves(a.xy, is_brain), four_halves(a.zw, is_brain), four_halves(b.xy, is_brain),
                   four_halves(b.zw, is_brain));
}

fn decode_F16(block: u32, g: u32) -> Group {
    return Group(halves(wide(block, 0), wide(block, 1), false), halves(wide(block, 2), wide(block, 3), false));
}

fn decode_BF16(block: u32, g: u32) -> Group {
    return Group(halves(wide(block, 0), wide(block, 1), true), halves(wide(block, 2), wide(block, 3), true));
}

// Types with 32 values to a stored block. The codes of eight come first, and then their other fields.

fn nibbles(codes: vec4u, step: f32, base: f32) -> Group {
    return Group(affine(codes, 0, 4, step, base), affine(codes, 4, 4, step, base));
}

fn decode_Q4_0(block: u32, g: u32) -> Group {
    let step = half_at(block, 128 + 2 * g);
    return nibbles(wide(block, g), step, -8.0 * step);
}

fn decode_Q4_1(block: u32, g: u32) -> Group {
    let scales = unpack2x16float(from_byte(block, 128 + 4 * g));
    return nibbles(wide(block, g), scales.x, scales.y);
}

// Sixteen bits, each as bit 4 of a byte.
fn fifth_plane(bits: u32) -> vec4u {
    return (((vec4(bits) >> vec4u(0, 4, 8, 12)) & vec4(15u)) * 0x02040810u) & vec4(0x10101010u);
}

fn five_bits(codes: vec4u, low: u32, high: u32, step: f32, base: f32) -> Group {
    return Group(affine(plane(codes, 0, 4, 0) | fifth_plane(low), 0, 5, step, base),
                 affine(plane(codes, 4, 4, 0) | fifth_plane(high), 0, 5, step, base));
}

fn decode_Q5_0(block: u32, g: u32) -> Group {
    let at = 128 + 6 * g;
    let step = half_at(block, at);
    return five_bits(wide(block, g), from_byte(block, at + 2), from_byte(block, at + 4), step, -16.0 * step);
}

fn decode_Q5_1(block: u32, g: u32) -> Group {
    let scales = unpack2x16float(from_byte(block, 128 + 8 * g));
    let fifth = from_byte(block, 132 + 8 * g);
    return five_bits(wide(block, g), fifth, fifth >> 16, scales.x, scales.y);
}

fn decode_Q8_0(block: u32, g: u32) -> Group {
    let step = half_at(block, 256 + 2 * g);
    let flip = vec4(0x80808080u);
    return Group(affine(wide(block, 2 * g) ^ flip, 0, 8, step, -128.0 * step),
                 affine(wide(block, 2 * g + 1) ^ flip, 0, 8, step, -128.0 * step));
}

// A tiny float in each byte: a sign, and below it `bits` of which `fraction` are the mantissa. It is read as if its
// least exponent were 0, so values under 2 are the subnormal ones.
fn tiny_floats(word: u32, bits: u32, fraction: u32) -> vec4f {
    let codes = bytes_of(word);
    let normal = bitcast<vec4f>(((codes & vec4((1u << bits) - 1)) << vec4(23 - fraction)) + vec4(127u << 23));
    let size = min(normal, fma(normal, vec4(2.0), vec4(-2.0)));
    return bitcast<vec4f>(bitcast<vec4u>(size) | (codes >> vec4(bits) << vec4(31u)));
}

fn scaled_floats(codes: vec4u, bits: u32, fraction: u32, unit: f32, scale: f32) -> mat4x4f {
    return mat4x4f(tiny_floats(codes.x, bits, fraction), tiny_floats(codes.y, bits, fraction),
                   tiny_floats(codes.z, bits, fraction), tiny_floats(codes.w, bits, fraction)) * (unit * scale);
}

fn decode_MXFP4(block: u32, g: u32) -> Group {
    let exponent = from_byte(block, 128 + g) & 255;
    let step = bitcast<f32>(select((exponent - 1) << 23, 0x00200000u << exponent, exponent < 2));
    let codes = wide(block, g);
    return Group(scaled_floats(codes, 3, 1, 1.0, step), scaled_floats(codes >> vec4(4u), 3, 1, 1.0, step));
}

fn decode_FP8(block: u32, g: u32) -> Group {
    let scale = bitcast<f32>(from_byte(block, 256 + 4 * g));
    return Group(scaled_floats(wide(block, 2 * g), 7, 3, 0x1p-7, scale),
                 scaled_floats(wide(block, 2 * g + 1), 7, 3, 0x1p-7, scale));
}

// HR_IQ4_LEVELS + 128, a byte each.
fn four_levels(word: u32) -> vec4f {
    let codes = bytes_of(word);
    let odd = (codes & vec4(4u)) != vec4u();
    let words = select(select(vec4(0x3f2d1801u), vec4(0x766a5d4fu), odd),
                       select(vec4(0xa6998d81u), vec4(0xf1d9c5b5u), odd), (codes & vec4(8u)) != vec4u());
    return vec4f((words >> ((codes & vec4(3u)) * 8)) & vec4(255u)) - 128.0;
}

fn levels(codes: vec4u, step: f32) -> Group {
    let high = codes >> vec4(4u);
    return Group(mat4x4f(four_levels(codes.x), four_levels(codes.y), four_levels(codes.z), four_levels(codes.w)) * step,
                 mat4x4f(four_levels(high.x), four_levels(high.y), four_levels(high.z), four_levels(high.w)) * step);
}

fn decode_IQ4_NL(block: u32, g: u32) -> Group {
    return levels(wide(block, g), half_at(block, 128 + 2 * g));
}

fn decode_IQ4_XS(block: u32, g: u32) -> Group {
    let head = wide(block, 8);
    let step = ((head.y >> (4 * g)) & 15) | (((head.x >> (16 + 2 * g)) & 3) << 4);
    return levels(wide(block, g), unpack2x16float(head.x).x * (f32(step) - 32.0));
}

// The K types. All but Q6_K lie as they are stored.

// A group's step, and its depth negated.
fn k_scales(head: vec4u, g: u32) -> vec2f {
    let bytes = head.yzw >> vec3(g % 4 * 8);
    let late = (vec2(bytes.z, bytes.z >> 4) & vec2(15u)) | ((bytes.xy >> vec2(2u)) & vec2(48u));
    return unpack2x16float(head.x) * vec2f(select(late, bytes.xy & vec2(63u), g < 4)) * vec2(1.0, -1.0);
}

fn decode_Q4_K(block: u32, g: u32) -> Group {
    let scales = k_scales(wide(block, 0), g);
    return Group(affine(wide(block, 1 + (g & 6)), g % 2 * 4, 4, scales.x, scales.y),
                 affine(wide(block, 2 + (g & 6)), g % 2 * 4, 4, scales.x, scales.y));
}

fn q5_k_half(block: u32, g: u32, half: u32, scales: vec2f) -> mat4x4f {
    let codes = plane(wide(block, 3 + (g & 6) + half), g % 2 * 4, 4, 0) | plane(wide(block, 1 + half), g, 1, 4);
    return affine(codes, 0, 5, scales.x, scales.y);
}

fn decode_Q5_K(block: u32, g: u32) -> Group {
    let scales = k_scales(wide(block, 0), g);
    return Group(q5_k_half(block, g, 0, scales), q5_k_half(block, g, 1, scales));
}

// Three words hold 64 codes: 48 in the low bits of their bytes, and the last 16 in the top bits.
fn decode_Q6_K(block: u32, g: u32) -> Group {
    let a = wide(block, g / 2 * 3);
    let b = wide(block, g / 2 * 3 + 1);
    let c = wide(block, g / 2 * 3 + 2);
    let last = plane(a, 6, 2, 0) | plane(b, 6, 2, 2) | plane(c, 6, 2, 4);
    let four_steps = vec2(from_byte(block, 192 + g / 2 * 4)) << (vec2u(24, 16) - g % 2 * 16);
    let steps = half_at(block, 208) * vec2f(bitcast<vec2i>(four_steps) >> vec2(24u));
    return Group(affine(select(a, c, g % 2 == 1), 0, 6, steps.x, -32.0 * steps.x),
                 affine(select(b, last, g % 2 == 1), 0, 6, steps.y, -32.0 * steps.y));
}

fn q2_k_half(block: u32, g: u32, half: u32, units: vec2f, scales: u32) -> mat4x4f {
    return affine(wide(block, 1 + g / 4 * 2 + half), g % 4 * 2, 2, units.x * f32(scales & 15),
                  -units.y * f32((scales >> 4) & 15));
}

fn decode_Q2_K(block: u32, g: u32) -> Group {
    let units = unpack2x16float(from_byte(block, 80));
    let scales = from_byte(block, 2 * g);
    return Group(q2_k_half(block, g, 0, units, scales), q2_k_half(block, g, 1, units, scales >> 8));
}

fn q3_k_half(block: u32, g: u32, half: u32, tail: vec4u) -> mat4x4f {
    let s = 2 * g + half;
    let low = (select(tail.x, tail.y, (s & 4) != 0) >> (s % 4 * 8 + s / 8 * 4)) & 15;
    let top = (tail.z >> (s % 4 * 8 + s / 4 * 2)) & 3;
    let codes = plane(wide(block, 2 + g / 4 * 2 + half), g % 4 * 2, 2, 0) | plane(wide(block, half), g, 1, 2);
    let step = unpack2x16float(tail.w).x * (f32(low | (top << 4)) - 32.0);
    return affine(codes, 0, 3, step, -4.0 * step);
}

fn decode_Q3_K(block: u32, g: u32) -> Group {
    let tail = wide(block, 6);
    return Group(q3_k_half(block, g, 0, tail), q3_k_half(block, g, 1, tail));
}
