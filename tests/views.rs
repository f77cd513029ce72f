//! View constructors accept exactly the in-bounds strides, and copies preserve the elements.

use std::collections::BTreeSet;

use kernels::{Error, Tensor, View, ViewMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The offset of each element, in row-major order.
fn compute_offsets(axes: &[(usize, isize)], first: usize) -> Vec<isize> {
    axes.iter().fold(vec![first as isize], |outer, &(len, stride)| {
        outer
            .iter()
            .flat_map(|offset| (0..len as isize).map(move |step| offset + step * stride))
            .collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases.max(20_000),
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn strided_view_is_accepted_only_in_bounds(
        axes in prop::collection::vec((0..4usize, -6..7isize), 0..4),
        first in 0..14usize,
    ) {
        let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
        let (mut data, offsets) = (Vec::from_iter(0..12i64), compute_offsets(&axes, first));
        let is_in_bounds = offsets.iter().all(|offset| (0..12).contains(offset));
        let view = View::strided(&data, &shape, &strides, first);
        prop_assert_eq!(view.is_ok(), is_in_bounds);
        if let Ok(view) = view {
            let copy = Tensor::from_view(view).unwrap().into_vec();
            prop_assert!(copy.into_iter().eq(offsets.iter().map(|&offset| offset as i64)));
        }
        if ViewMut::strided(&mut data, &shape, &strides, first).is_ok() {
            prop_assert!(is_in_bounds && BTreeSet::from_iter(&offsets).len() == offsets.len());
        }
    }
}

#[test]
fn overflowing_shapes_and_strides_are_rejected() {
    let data = [0u8; 4];
    assert!(View::new(&data, &[1 << 62, 4, 0]).is_err());
    assert!(View::new(&data, &[(1 << 63) + 2, 2]).is_err());
    assert!(View::strided(&data, &[3], &[isize::MIN], 0).is_err());
    assert!(View::strided(&data, &[2], &[1], usize::MAX).is_err());
    assert!(View::with_row_stride(&data, &[2, 2], usize::MAX).is_err());
    let repeated = View::strided(&data, &[1 << 60], &[0], 0).unwrap();
    assert_eq!(Tensor::from_view(repeated), Err(Error::OutOfMemory { shape: vec![1 << 60] }));
    assert!(Tensor::<f64>::zeros(&[isize::MAX as usize]).is_err());
}

#[test]
fn erased_views_check_their_bytes() -> kernels::Result<()> {
    use kernels::{DType, Tensor, View, ViewMut};

    let mut storage = Tensor::from_fn(&[6], |index| index as i32)?.into_dyn();
    let bytes = storage.as_bytes();
    let reversed = View::from_strided_bytes(DType::I32, bytes, &[2, 2], &[-3, 1], 3)?;
    assert_eq!(*Tensor::from_view(reversed.clone())?.downcast::<i32>()?, [3, 4, 0, 1]);
    assert_eq!(Tensor::from_bytes(DType::I32, &[&[9], bytes].concat()[1..], &[6])?, storage);
    assert_eq!(View::from_bytes(DType::F64, &[], &[0, 3])?.shape(), [0, 3]);

    let errors = [
        reversed.downcast::<f32>().unwrap_err(),
        View::from_bytes(DType::I32, &bytes[..5], &[1]).unwrap_err(),
        View::from_bytes(DType::I32, &bytes[1..5], &[1]).unwrap_err(),
        View::from_bytes(DType::I32, bytes, &[5]).unwrap_err(),
        View::from_strided_bytes(DType::I32, bytes, &[2], &[6], 0).unwrap_err(),
        View::from_bytes(DType::Bool, &[1, 0, 2], &[3]).unwrap_err(),
        View::from_bytes(DType::QInt8, bytes, &[24]).unwrap_err(),
        Tensor::from_bytes(DType::Bool, &[7], &[1]).unwrap_err(),
        ViewMut::from_strided_bytes(DType::U8, &mut [0; 4], &[2, 2], &[1, 1], 0).unwrap_err(),
    ];
    let causes = [
        "expected dtype f32, found i32",
        "a multiple of 4 bytes",
        "aligned to 4 bytes",
        "expected 5 elements, found 6",
        "a view inside 0..6",
        "found 2 at byte 2",
        "found qint8",
        "found 7 at byte 0",
        "do not overlap",
    ];
    for (error, cause) in errors.iter().zip(causes) {
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(storage.view_mut().dtype(), DType::I32);
    Ok(())
}
