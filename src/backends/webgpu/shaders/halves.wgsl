// An RMS norm in two halves, which spares it a dispatch of its own. The first half multiplies a row by the weights.
// After the row's last slice it notes the sum of the squares of each TILE_ROWS values, the first with the epsilons of
// all. The second half is in the product that reads the row, which adds up those notes and scales its sums.

// Values are this much smaller when they are squared. Those past 10^30 or so overflow even then, and give NaN.
fn with_square(sum: f32, value: f32) -> f32 {
    let small = value * bitcast<f32>((127 - SQUARES_SHIFT) << 23);
    return fma(small, small, sum);
}

fn squares_at(width: u32) -> u32 {
    return (width + SLICE - 1) / SLICE * SLICE;
}
