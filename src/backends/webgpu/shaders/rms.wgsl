// The RMS norm of any finite values. Their squares are summed at three scales at once, and the sum that neither
// overflowed nor vanished is used. A GPU may flush subnormal numbers, so those are scaled as integers.

// x * 2^90
fn raised(x: vec4f) -> vec4f {
    let bits = bitcast<vec4u>(x);
    let small = bitcast<vec4u>(vec4f(bits & vec4(~SIGN)) * 0x1p-59f) | (bits & vec4(SIGN));
    return select(x * 0x1p90f, bitcast<vec4f>(small), (bits & vec4(INFINITE)) == vec4u());
}

// The bits of x / 2^90
fn lowered(x: vec4f) -> vec4u {
    let small = vec4u(round(min(abs(x) * 0x1p59f, vec4(0x1p24f)))) | (bitcast<vec4u>(x) & vec4(SIGN));
    return select(bitcast<vec4u>(x * 0x1p-90f), small, abs(x) < vec4(0x1p-36f));
}

// The clamp changes no finite value. It keeps a compiler from squaring first and scaling afterwards.
fn shrunk(x: vec4f) -> vec4f {
    return clamp(x * 0x1p-80f, vec4(-0x1p50f), vec4(0x1p50f));
}

fn squares_of(x: vec4f) -> vec4f {
    let large = shrunk(x);
    let small = raised(x);
    return vec4(dot(x, x), dot(large, large), dot(small, small), f32(any(is_not_finite(x))));
}

fn is_not_finite(x: vec4f) -> vec4<bool> {
    return (bitcast<vec4u>(x) & vec4(INFINITE)) == vec4(INFINITE);
}

// Of a plain sum of squares. One that is not finite counts as overflowed.
fn overflowed(sum: f32) -> bool {
    return bitcast<u32>(sum) >= bitcast<u32>(0x1p120f);
}

fn vanished(sum: f32) -> bool {
    return bitcast<u32>(sum) < bitcast<u32>(0x1p-60f);
}

struct Rms {
    scale: f32,
    shrinks: bool,
    raises: bool,
    lowers: bool, // the result is still 2^90 times too large
}

fn rms_of(squares: vec4f, count: u32, epsilon: f32) -> Rms {
    let slack = epsilon * f32(count);
    var rms = Rms(0.0, overflowed(squares.x), vanished(squares.x), false);
    rms.lowers = rms.raises && slack >= 0x1p-60f;
    var sum = squares.x + slack;
    if rms.shrinks {
        sum = squares.y + shrunk(shrunk(vec4(slack))).x;
    } else if rms.raises && !rms.lowers {
        sum = squares.z + raised(raised(vec4(slack))).x;
    }
    let scale = select(inverseSqrt(sum) * sqrt(f32(count)), 0.0, sum == 0.0);
    rms.scale = bitcast<f32>(bitcast<u32>(scale) | select(0, NOT_A_NUMBER, squares.w != 0.0));
    return rms;
}

// The bits of rms(x) * weights
fn normed(rms: Rms, x: vec4f, weights: vec4f) -> vec4u {
    if !rms.shrinks && !rms.raises {
        return bitcast<vec4u>(x * rms.scale * weights);
    }
    let y = select(shrunk(x), raised(x), rms.raises) * rms.scale * weights;
    return select(bitcast<vec4u>(y), lowered(y), rms.lowers);
}
