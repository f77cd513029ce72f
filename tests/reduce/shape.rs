//! The public functions of the `shape` module, and casts.

use fastrand::Rng;
use kernels::reduce::{Reduce, reduce};
use kernels::{Complex64, Element, Tensor, View, ViewMut, shape};
use proptest::prelude::*;

use crate::calls::copy_with_guard_page;
use crate::oracle::{Number, real};
use crate::sample::{DTYPES, StridedLayout, to_element, to_numbers, with_type};

#[test]
fn for_each_coordinate_is_row_major_at_any_rank() {
    for shape in [&[][..], &[3], &[2, 0, 2], &[2, 1, 3], &[2; 9]] {
        let mut next = 0;
        shape::for_each_coordinate(shape, |coordinates| {
            assert!(
                coordinates.len() == shape.len()
                    && coordinates.iter().zip(shape).all(|(index, len)| index < len)
            );
            assert_eq!(
                coordinates
                    .iter()
                    .zip(shape)
                    .fold(0, |position, (index, len)| position * len + index),
                next
            );
            next += 1;
        });
        assert_eq!(next, shape.iter().product());
    }
}

fn check_copy<T: Element, U: Element>(rng: &mut Rng) {
    let lens = [1, 2, 3, 4, 7, 16, 33, 70, 130, 600];
    let mut shape: Vec<usize> = (0..rng.usize(..5)).map(|_| *rng.choice(&lens).unwrap()).collect();
    while shape.iter().product::<usize>() > 400_000 {
        shape.pop();
    }
    let (mut from, to) = (StridedLayout::new(&shape, rng), StridedLayout::new(&shape, rng));
    from.strides.iter_mut().filter(|_| rng.usize(..8) == 0).for_each(|stride| *stride = 0);
    let values = copy_with_guard_page(&Vec::from_iter(
        (0..from.buffer_len).map(|_| rng.u8(1..).cast::<T>()),
    ));
    let mut expected = vec![U::default(); to.buffer_len];
    let mut actual = copy_with_guard_page(&expected);
    for position in 0..shape.iter().product() {
        expected[to.compute_offset(&shape, position)] =
            values[from.compute_offset(&shape, position)].cast();
    }
    let input = View::strided(&values, &shape, &from.strides, from.offset).unwrap();
    shape::copy(input, ViewMut::strided(&mut actual, &shape, &to.strides, to.offset).unwrap())
        .unwrap();
    assert!(*actual == *expected, "{} to {}, {shape:?}, {from:?}, {to:?}", T::DTYPE, U::DTYPE);
}

proptest! {
    #![proptest_config(crate::create_proptest_config(256))]

    #[test]
    fn copy_is_correct_between_any_layouts(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        check_copy::<u8, u8>(rng);
        check_copy::<i16, i16>(rng);
        check_copy::<f32, f32>(rng);
        check_copy::<f64, f64>(rng);
        check_copy::<Complex64, Complex64>(rng);
        check_copy::<u8, f32>(rng);
        check_copy::<f32, kernels::f16>(rng);
    }
}

#[test]
fn large_transposes_are_correct() {
    for shape in [[2048, 2048], [2051, 1500], [16, 1 << 18], [1 << 18, 16]] {
        let x = Tensor::from_fn(&shape, |index| index as u32).unwrap();
        let transposed = Tensor::from_view(x.view().transposed()).unwrap();
        assert!(
            (0..x.len()).all(|index| transposed[index] as usize
                == index % shape[0] * shape[1] + index / shape[0])
        );
    }
}

#[test]
fn copy_broadcasts_or_reports_shape_mismatch() {
    let mut out = Tensor::<i32>::zeros(&[2, 2]).unwrap();
    shape::copy(&[1u8, 2], &mut out).unwrap();
    assert_eq!(*out, [1, 2, 1, 2]);
    assert!(
        shape::copy(&[1, 2, 3], &mut out).unwrap_err().to_string().contains("broadcasts to [2, 2]")
    );
    assert!(shape::broadcast(&[&[2], &[3]]).is_err() && out.view().permuted(&[0, 0]).is_err());
    shape::copy(&[1], ViewMut::<i32>::new(&mut [], &[3, 0]).unwrap()).unwrap();
}

#[test]
fn every_cast_matches_the_oracle() {
    let reals =
        [f64::NAN, f64::INFINITY, -1e30, -129.5, -0.9, 0.0, 0.3, 255.5, 65_520.0, 3e9, 1e19];
    let integers = [-1, 300, 1 << 31, (1 << 60) + (1 << 36) + 1, u64::MAX.into()].map(Number::Int);
    let numbers: Vec<_> =
        reals.map(real).into_iter().chain(integers).chain([Number::Float(Complex64::I)]).collect();
    for &from in DTYPES {
        with_type!(from, T => {
            let values: Vec<T> = numbers.iter().map(|number| to_element(number.cast(from))).collect();
            let call = reduce::<u8, T>(Reduce::ANY, &values).axes(&[]);
            check_casts(&call, &to_numbers(&values));
        });
    }
    // Double rounding through f32 would make this a tie and round it down.
    assert_eq!(
        Element::cast::<kernels::f16>(1.0 + 2f64.powi(-11) + 2f64.powi(-40)).to_f64(),
        1.0 + 2f64.powi(-10)
    );
}

fn check_casts(call: &kernels::reduce::Call<'_, u8>, values: &[Number]) {
    for &to in DTYPES {
        let actual = with_type!(to, U => to_numbers(&call.clone().out::<U>().run().unwrap()));
        for (value, actual) in values.iter().zip(actual) {
            assert!(
                actual == value.cast(to) || actual.is_nan() && value.cast(to).is_nan(),
                "{value:?} to {to}: {actual:?}"
            );
        }
    }
}
