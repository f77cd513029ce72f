//! Compares chunked iteration with offsets computed per element.

use super::{StridedIter, for_each_coordinate};
use crate::simd::Cpu;
use crate::{SimdLevel, View, ViewMut};

/// Returns the strides, origin offset and buffer length of `shape` with its axes stored in `order`,
/// outermost first.
fn make_layout(
    shape: &[usize],
    order: &[usize],
    gap: usize,
    flip: bool,
) -> (Vec<isize>, usize, usize) {
    let (mut strides, mut span, mut offset) = (vec![0; shape.len()], 1, 0);
    for &axis in order.iter().rev() {
        strides[axis] = span as isize;
        if flip && axis % 2 == 0 {
            (strides[axis], offset) = (-strides[axis], offset + span * (shape[axis] - 1));
        }
        span = span * shape[axis] + gap;
    }
    (strides, offset, span)
}

#[test]
fn chunks_pair_each_output_with_its_broadcast_inputs() {
    let orders = [[0, 1, 2], [0, 2, 1], [2, 1, 0], [1, 2, 0]];
    let shapes = [[2, 3, 1500], [70, 67, 3], [5, 2, 2], [1, 1, 9000], [3, 130, 65], [1, 1, 1]];
    let cases =
        SimdLevel::available().flat_map(|level| (0..6 * 64).map(move |index| (index, level)));
    for (case, level) in cases {
        let shape = shapes[case / 64];
        let (gap, flip) = (case / 16 % 2, case / 32 % 2 == 1);
        let (strides, offset, span) = make_layout(&shape, &orders[case % 4], gap, flip);
        let (out_strides, out_offset, out_span) =
            make_layout(&shape, &orders[case / 4 % 4], 0, flip);
        let full: Vec<u16> = (0..span).map(|index| index as u16).collect();
        let row: Vec<u8> = (0..shape[2]).map(|index| index as u8).collect();
        let column: Vec<u32> = (0..shape[1] as u32).collect();
        let mut out = vec![u64::MAX; out_span];
        let inputs = [
            View::strided(&full, &shape, &strides, offset).unwrap().raw,
            View::from(&row).raw,
            View::new(&column, &[shape[1], 1]).unwrap().raw,
        ];
        let output = ViewMut::strided(&mut out, &shape, &out_strides, out_offset).unwrap().raw;
        let iter = StridedIter::new(&output, &inputs.each_ref()).unwrap();
        let pack = |a: u16, b: u8, c: u32| u64::from(a) << 40 | u64::from(b) << 32 | u64::from(c);
        // SAFETY: the views are valid and disjoint, and have the types that the closure accesses.
        unsafe {
            iter.for_each_chunk(Cpu::choose(Some(level)).unwrap(), false, 5000, &|chunk| {
                for index in 0..chunk.len {
                    let [a, b, c, ..] = chunk.inputs;
                    *chunk.output.cast::<u64>().add(index) = pack(
                        *a.cast::<u16>().add(index),
                        *b.add(index),
                        *c.cast::<u32>().add(index),
                    );
                }
            })
        }
        .unwrap();
        for_each_coordinate(&shape, |coordinate| {
            let compute_offset = |strides: &[isize], offset: usize| {
                offset.wrapping_add_signed(
                    (0..3).map(|axis| coordinate[axis] as isize * strides[axis]).sum(),
                )
            };
            let expected = pack(
                full[compute_offset(&strides, offset)],
                row[coordinate[2]],
                column[coordinate[1]],
            );
            assert_eq!(
                out[compute_offset(&out_strides, out_offset)],
                expected,
                "case {case} at {coordinate:?}"
            );
        });
    }
}

#[test]
fn copy_accepts_empty_array_with_huge_axes() {
    let shape = [0, 7, (isize::MAX as usize >> 3) + 2];
    let copy = crate::Tensor::from_view(View::<f64>::new(&[], &shape).unwrap()).unwrap();
    assert_eq!((copy.shape(), copy.len()), (&shape[..], 0));
}
