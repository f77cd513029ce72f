//! Offsets and counts above 32 bits. Zero pages that are never written use no physical memory.

use kernels::elementwise::{Encoding, Mode, apply, in_place, packed, plain, quantize, quantized};
use kernels::{Path, View, ViewMut};

const UNIT_SCALE: Encoding<'_> = Encoding::quint8(1.0, 0);

/// Three rows, of which the second starts past 2³¹ and the third past 2³².
const STRIDE: usize = (1 << 31) + 3;

#[test]
#[ignore = "maps 8 GiB"]
fn offsets_past_2_to_the_31_and_32() -> kernels::Result<()> {
    let (mut input, mut output) = (vec![0u8; 2 * STRIDE + 1000], vec![0u8; 2 * STRIDE + 1000]);
    (0..3).for_each(|row| input[row * STRIDE..][..1000].fill(row as u8 + 1));
    for (len, path) in
        [3, 1000].into_iter().flat_map(|len| [(len, None), (len, Some(Path::Generic))])
    {
        let rows = View::with_row_stride(&input, &[3, len], STRIDE)?;
        let reversed = View::strided(&input, &[3, len], &[-(STRIDE as isize), 1], 2 * STRIDE)?;
        let nibbles = Encoding::quint4(1.0, 0);
        let calls = [
            (
                apply(Mode::QMUL, [quantized(&rows, UNIT_SCALE), quantized(&reversed, UNIT_SCALE)]),
                [3, 4, 3],
            ),
            (apply(Mode::QRELU, [quantized(&reversed, UNIT_SCALE)]), [3, 2, 1]),
            (apply(Mode::QADD, vec![packed(&rows, 2 * len, nibbles)?; 2]), [2, 4, 6]),
        ];
        for (call, expected) in calls {
            let call = call.options(kernels::Options { path, ..Default::default() });
            call.run_into(ViewMut::with_row_stride(&mut output, &[3, len], STRIDE)?)?;
            for (row, expected) in expected.into_iter().enumerate() {
                assert_eq!(output[row * STRIDE..][..len], vec![expected; len]);
            }
        }
    }
    Ok(())
}

#[test]
#[ignore = "writes 4 GiB"]
fn elements_past_2_to_the_32() -> kernels::Result<()> {
    let row_count = (1 << 32) / 3000 + 5;
    let row = Vec::from_iter((0..3000).map(|index| (index % 101) as f32));
    let mut quantized_values =
        quantize(View::strided(&row, &[row_count, 3000], &[0, 1], 0)?, UNIT_SCALE).run::<u8>()?;
    let operand = in_place(&[row_count * 3000], UNIT_SCALE);
    apply(Mode::QADD, [operand.clone(), operand]).run_into(&mut quantized_values[..])?;
    let expected = quantize(&row, Encoding::quint8(0.5, 0)).run::<u8>()?;
    assert!(quantized_values.chunks(3000).all(|actual| *actual == *expected));

    // Only the last shift is out of range.
    let mut shifts = vec![0i8; quantized_values.len()];
    shifts[quantized_values.len() - 1] = 8;
    let call =
        apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [plain(&quantized_values[..]), plain(&shifts)]);
    assert!(call.run::<i8>().unwrap_err().to_string().starts_with("shift"));
    Ok(())
}
