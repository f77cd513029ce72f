//! Fuzzes constructors: each returns an error or a value that reduces correctly.

use std::collections::BTreeSet;

use fastrand::Rng;
use kernels::reduce::{self, Absent, Compressed, Mask, Matrix, Order, Reduce, SparseVector};
use kernels::{Tensor, View, ViewMut, shape};
use proptest::prelude::*;

use crate::calls::copy_with_guard_page;

/// Usually in `0..bound`, and sometimes a boundary value of an integer type.
fn generate_integer(bound: i64, rng: &mut Rng) -> i64 {
    let boundary_values =
        [-1, -2, -3, bound, 1 << 31, 1 << 32, 1 << 62, i64::MAX, i64::MIN, i64::MIN + 1];
    if rng.u8(..12) == 0 {
        *rng.choice(&boundary_values).unwrap()
    } else {
        rng.i64(0..bound.max(1))
    }
}

fn generate_integers(len: usize, bound: i64, rng: &mut Rng) -> Vec<i64> {
    (0..len).map(|_| generate_integer(bound, rng)).collect()
}

/// Usually `len`, and sometimes any value in `0..=len + 1`.
fn perturb_len(len: usize, rng: &mut Rng) -> usize {
    if rng.u8(..12) == 0 { rng.usize(..=len + 1) } else { len }
}

proptest! {
    #![proptest_config(crate::create_proptest_config(20_000))]

    #[test]
    fn fuzzed_compressed_matrix_is_rejected_or_reduces_correctly(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let [line_count, line_len] = [5, 9].map(|bound| generate_integer(bound, rng) as usize);
        let (stored_line_count, nnz) = (line_count.min(rng.usize(2..9)), rng.usize(..6));
        let mut lines = generate_integers(stored_line_count, 5, rng);
        lines.sort_unstable();
        let lines = (stored_line_count < line_count || rng.u8(..9) == 0).then_some(&lines[..]);
        let mut offsets =
            [vec![0], generate_integers(perturb_len(stored_line_count, rng), nnz as i64, rng)]
                .concat();
        *offsets.last_mut().unwrap() = perturb_len(nnz, rng) as i64;
        offsets[1..].sort_unstable();
        let indices = copy_with_guard_page(&generate_integers(nnz, line_len.min(9) as i64, rng));
        let zombies = perturb_len(indices.iter().filter(|&&index| index < 0).count(), rng);
        let values = copy_with_guard_page(&Vec::from_iter(
            (0..perturb_len(nnz, rng)).map(|exponent| 1i64 << exponent),
        ));
        let arrays = Compressed { lines, offsets: &offsets, indices: &indices, zombies };
        let Ok(matrix) = Matrix::compressed([line_count, line_len], Order::ByRow, arrays, &*values)
        else {
            return Ok(());
        };

        let mut stored_entries = BTreeSet::new();
        for (line, ends) in offsets.windows(2).enumerate() {
            for entry in (ends[0] as usize..ends[1] as usize).filter(|&entry| indices[entry] >= 0) {
                let coordinates =
                    [lines.map_or(line, |lines| lines[line] as usize), indices[entry] as usize];
                prop_assert!(coordinates[0] < line_count && coordinates[1] < line_len);
                prop_assert!(stored_entries.iter().all(|&(other, _)| other != coordinates));
                stored_entries.insert((coordinates, values[entry]));
            }
        }
        for kept_axis in 0..2 {
            let output_indices =
                BTreeSet::from_iter(stored_entries.iter().map(|entry| entry.0[kept_axis]));
            let entries_of = |output_index| {
                stored_entries.iter().filter(move |entry| entry.0[kept_axis] == output_index)
            };
            let sums = reduce::sum(&matrix).axis(1 - kept_axis as isize).run_sparse()?;
            prop_assert!(sums.iter().eq(output_indices.iter().map(|&output_index| (
                output_index,
                entries_of(output_index).map(|entry| entry.1).sum()
            ))));
            let argmax = |output_index| {
                entries_of(output_index).max_by_key(|entry| entry.1).unwrap().0[1 - kept_axis]
                    as u64
            };
            if let Ok(actual) = reduce::idxmax(&matrix).axis(1 - kept_axis as isize).run_sparse() {
                prop_assert!(actual.iter().eq(
                    output_indices.iter().map(|&output_index| (output_index, argmax(output_index)))
                ));
            }
        }
    }

    #[test]
    fn fuzzed_full_or_bitmap_matrix_is_rejected_or_reduces_correctly(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let shape = [4, 4].map(|bound| generate_integer(bound, rng) as usize);
        let element_count = shape[0].wrapping_mul(shape[1]).min(20);
        let bitmap = Vec::from_iter((0..perturb_len(element_count, rng)).map(|_| rng.u8(..3)));
        let values = vec![1i32; perturb_len(element_count, rng)];
        let present = bitmap.iter().filter(|&&flag| flag != 0).count();
        let order = [Order::ByRow, Order::ByColumn][rng.usize(..2)];
        for (matrix, nnz) in [
            (Matrix::full(shape, order, &values), values.len()),
            (Matrix::bitmap(shape, order, &bitmap, &values), present),
        ] {
            prop_assert!(matrix.is_err() || shape[0].checked_mul(shape[1]) == Some(values.len()));
            if let Ok(matrix) = matrix {
                prop_assert_eq!(reduce::sum(&matrix).run_scalar()?, nnz as i64);
            }
        }
    }

    #[test]
    fn fuzzed_view_is_rejected_or_copies_correctly(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let shape = Vec::from_iter(
            generate_integers(rng.usize(..4), 4, rng).into_iter().map(|len| len as usize),
        );
        let [from, to] = [(); 2].map(|()| {
            let strides = generate_integers(perturb_len(shape.len(), rng), 12, rng);
            (
                Vec::from_iter(strides.into_iter().map(|stride| stride as isize)),
                generate_integer(20, rng) as usize,
            )
        });
        let (values, mut out) =
            (copy_with_guard_page(&Vec::from_iter(0..40i32)), copy_with_guard_page(&[-1i32; 40]));
        let Ok(x) = View::strided(&values, &shape, &from.0, from.1) else { return Ok(()) };
        // A zero-stride axis can be arbitrarily long, so large shapes are skipped.
        if shape.iter().product::<usize>() > 1000 {
            return Ok(());
        }
        let compute_offset = |(strides, offset): &(Vec<isize>, usize), coordinates: &[usize]| {
            coordinates.iter().zip(strides).fold(*offset, |offset, (&index, stride)| {
                offset.wrapping_add_signed(index as isize * stride)
            })
        };
        let mut sum = 0;
        shape::for_each_coordinate(&shape, |coordinates| {
            sum += compute_offset(&from, coordinates) as i64
        });
        prop_assert_eq!(reduce::sum(&x).run_scalar()?, sum);
        prop_assert_eq!(
            Tensor::from_view(&x)?.iter().map(|&value| i64::from(value)).sum::<i64>(),
            sum
        );
        if let Ok(view) = ViewMut::strided(&mut out, &shape, &to.0, to.1) {
            shape::copy(&x, view)?;
            shape::for_each_coordinate(&shape, |coordinates| {
                assert_eq!(
                    out[compute_offset(&to, coordinates)] as usize,
                    compute_offset(&from, coordinates)
                )
            });
        }
    }

    #[test]
    fn sparse_vectors_and_masks_accept_only_valid_indices(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let len = generate_integer(9, rng) as usize;
        let positions = Vec::from_iter(
            generate_integers(rng.usize(..4), 9, rng).into_iter().map(|position| position as usize),
        );
        let is_valid = positions.windows(2).all(|pair| pair[0] < pair[1])
            && positions.iter().all(|&position| position < len);
        let built =
            SparseVector::from_entries(len, positions.iter().map(|&position| (position, 1)));
        prop_assert_eq!(built.is_ok(), is_valid);
        let (mut vector, new) = (SparseVector::new(len), built.unwrap_or(SparseVector::new(len)));
        prop_assert_eq!(vector.assign(&new, Mask::at(&positions)).is_ok(), is_valid);
        prop_assert_eq!(&vector, &new);
        let flags = vec![true; perturb_len(len.min(9), rng)];
        prop_assert_eq!(vector.assign(&new, Mask::flags(&flags)).is_ok(), flags.len() == len);
    }

    #[test]
    fn fuzzed_partial_bytes_yield_valid_bools(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let reducer =
            *rng.choice(&[Reduce::MAX, Reduce::ANY, Reduce::LXOR, Reduce::MINMAX]).unwrap();
        let call =
            reduce::monoid(reducer, View::new(&[true; 4], &[2, 2])?).axis(0).absent(Absent::Skip);
        let mut partial = call.run_partial()?;
        let mut bytes = partial.to_bytes();
        let header = bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        rng.fill(&mut bytes[header..]);
        partial.merge_bytes(&bytes)?;
        // The results are arbitrary, but each must be a valid bool.
        let results = partial.finish()?;
        // SAFETY: `results` holds initialized one-byte elements, and any byte is a valid `u8`.
        let results =
            unsafe { std::slice::from_raw_parts(results.as_ptr().cast::<u8>(), results.len()) };
        prop_assert!(results.iter().all(|&byte| byte <= 1));
    }
}
