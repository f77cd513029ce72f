//! User monoids, custom reducers, masks and accumulators.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use kernels::reduce::{
    self, Format, Mask, Matrix, Monoid, Order, Reduce, SparseVector, Values, with_monoid,
};
use kernels::{Element, Path, View};
use proptest::prelude::*;

use crate::oracle::group_positions;
use crate::sample::{DTYPES, MatrixArrays, with_type};

/// A monoid value with padding bytes and a size that is not a power of two.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Statistics {
    count: u64,
    sum: [i32; 3],
    minimum: u8,
}

impl Monoid for Statistics {
    type Value = Self;
    const IDENTITY: Self = Self { count: 0, sum: [0; 3], minimum: u8::MAX };

    fn combine(a: Self, b: Self) -> Self {
        assert!(a.count != u64::MAX && b.count != u64::MAX, "an absent entry was reduced");
        let sum = [0, 1, 2].map(|index| a.sum[index] + b.sum[index]);
        Self { count: a.count + b.count, sum, minimum: a.minimum.min(b.minimum) }
    }
}

/// The old entry, the new one, and the mask's flag.
type MaskedEntry = (Option<i8>, Option<i8>, bool);

proptest! {
    #![proptest_config(crate::create_proptest_config(1000))]

    #[test]
    fn user_monoid_reduces_stored_entries_of_each_output(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let max_len = if seed % 16 == 0 { 400 } else { 30 };
        let (shape, format) = ([rng.usize(..max_len), rng.usize(..max_len)], *rng.choice(Format::ALL).unwrap());
        let (density, is_iso) = (if format == Format::Dense { 1.0 } else { rng.f64().powi(3) }, seed % 5 == 0);
        let present: Vec<bool> = (0..shape[0] * shape[1]).map(|_| rng.f64() < density).collect();
        let value = |position: usize| {
            let position = if is_iso { 3 } else { position };
            Statistics { count: 1, sum: [position as i32 % 7, -1, 2], minimum: (position * 31) as u8 }
        };
        let arrays = MatrixArrays::new(&shape, &present, format, true, &mut rng);
        let poison = Statistics { count: u64::MAX, ..Statistics::IDENTITY };
        let values: Vec<Statistics> = arrays.slots.iter().map(|slot| slot.map_or(poison, value)).collect();
        let matrix = arrays.matrix(&shape, format, if is_iso { Values::Iso(value(0)) } else { Values::Each(&values) });

        let reduce_group = |group: &Vec<usize>| group.iter().filter(|&&position| present[position]).map(|&position| value(position)).reduce(Statistics::combine);
        let call = with_monoid::<Statistics>(&matrix);
        prop_assert_eq!(call.run_scalar()?, reduce_group(&group_positions(&shape, &[0, 1])[0]).unwrap_or(Statistics::IDENTITY));
        for axis in 0..2 {
            let groups = group_positions(&shape, &[axis]);
            let entries = groups.iter().enumerate().filter_map(|(index, group)| Some((index, reduce_group(group)?)));
            prop_assert_eq!(call.run_axis(axis as isize)?, SparseVector::from_entries(groups.len(), entries)?);
        }
    }

    #[test]
    fn masks_and_accumulators_follow_graphblas_semantics(
        elements in prop::collection::vec(any::<MaskedEntry>(), 0..20),
        [accumulates, complements, replaces, uses_index_mask]: [bool; 4],
    ) {
        let vector = |pick: fn(&MaskedEntry) -> Option<i8>| {
            let entries = elements.iter().enumerate().filter_map(|(index, element)| Some((index, pick(element)?)));
            SparseVector::from_entries(elements.len(), entries).unwrap()
        };
        let (mut actual, new, listed) = (vector(|entry| entry.0), vector(|entry| entry.1), vector(|entry| entry.2.then_some(0)));
        let flags: Vec<bool> = elements.iter().map(|element| element.2).collect();
        let mask = if uses_index_mask { Mask::at(listed.indices()) } else { Mask::flags(&flags) };
        let mask = if complements { mask.complement() } else { mask };
        let mask = if replaces { mask.replace() } else { mask };
        if accumulates { actual.accumulate(&new, mask, i8::wrapping_sub) } else { actual.assign(&new, mask) }?;

        let mut expected = BTreeMap::new();
        for (index, &(old, new, flag)) in elements.iter().enumerate() {
            let updated = match (old, new) {
                (Some(old), Some(new)) if accumulates => Some(old.wrapping_sub(new)),
                (_, None) if accumulates => old,
                _ => new,
            };
            let retained = if replaces { None } else { old };
            expected.extend(if flag != complements { updated } else { retained }.map(|value| (index, value)));
        }
        prop_assert!(actual.iter().eq(expected));
    }
}

#[test]
fn accumulate_into_uses_identity_for_empty_input() {
    let (empty, mut total) = (Matrix::<i8>::csr([1, 1], &[0, 0], &[], &[]).unwrap(), [1.5]);
    let minimum = reduce::monoid(Reduce::MIN_MONOID, &empty);
    minimum.accumulate_into(&mut total, |total, minimum| total + minimum.cast::<f64>()).unwrap();
    assert_eq!(total, [128.5]);
}

#[test]
fn terminal_value_exits_early_and_iso_reduces_in_log_steps() {
    static COMBINE_COUNT: AtomicUsize = AtomicUsize::new(0);
    struct Product;
    impl Monoid for Product {
        type Value = u32;
        const IDENTITY: u32 = 1;
        const TERMINAL: Option<u32> = Some(0);

        fn combine(a: u32, b: u32) -> u32 {
            COMBINE_COUNT.fetch_add(1, Relaxed);
            a.wrapping_mul(b)
        }
    }
    let run = |matrix: &Matrix<'_, u32>| {
        (with_monoid::<Product>(matrix).run_scalar().unwrap(), COMBINE_COUNT.swap(0, Relaxed))
    };

    // Every task has a zero nearby, and the first thread to reach one cancels the remaining tasks.
    let values: Vec<u32> =
        (0..1 << 24).map(|index| if index % (1 << 17) == 100_000 { 0 } else { 3 }).collect();
    let bitmap: Vec<u8> = (0..values.len()).map(|index| u8::from(index != 5)).collect();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    for matrix in [
        Matrix::full([4096; 2], Order::ByRow, &values),
        Matrix::bitmap([4096; 2], Order::ByRow, &bitmap, &values),
    ] {
        let (product, combine_count) = pool.install(|| run(&matrix.unwrap()));
        assert!(product == 0 && combine_count < 600_000, "{combine_count} steps");
    }

    let (product, combine_count) =
        run(&Matrix::full([(1 << 20) + 1, 1023], Order::ByRow, Values::Iso(3)).unwrap());
    assert!(
        product == 3u32.wrapping_pow(((1 << 20) + 1) * 1023) && combine_count < 70,
        "{combine_count} steps"
    );
}

kernels::reducers! {
    /// The maximum absolute value.
    Peak { identity: 0.0, combine: |x, y| x.abs().max(y.abs()) }
}

kernels::specs!("tests/reduce/specs.toml");

#[test]
fn spec_specializes_custom_reducer_and_compute_dtype() {
    let values: Vec<f32> = (0..600).map(|index| (index * 37 % 101 - 70) as f32 * 3.0).collect();
    let x = View::new(&values, &[6, 100]).unwrap();
    let peaks: Vec<f32> = values
        .chunks(100)
        .map(|row| row.iter().fold(0.0, |peak, value| value.abs().max(peak)))
        .collect();
    let wrapped = values.iter().fold(0i8, |sum, &value| sum.wrapping_add(value as i8));
    assert_eq!("Peak".parse::<Reduce>().unwrap(), Reduce::of::<Peak>());
    for path in [Path::Specialized, Path::Generic] {
        assert_eq!(
            *reduce::monoid(Reduce::of::<Peak>(), &x).axis(1).force(path).run().unwrap(),
            peaks
        );
        let plus = reduce::monoid(Reduce::PLUS, &x).compute(kernels::DType::I8).force(path);
        assert_eq!(plus.run_scalar().unwrap(), f32::from(wrapped));
    }
}

#[test]
fn neutral_and_terminal_values_agree_with_combine() {
    let mut pure_binary_count = 0;
    for name in kernels_spec::Reduction::NAMES {
        let reducer: Reduce = name.parse().unwrap();
        pure_binary_count += usize::from(reducer.is_pure_binary());
        for &dtype in DTYPES {
            with_type!(dtype, T => for value in [0, 1, 5, -3].map(Element::cast::<T>) {
                let neutral = reducer.neutral::<T>();
                assert!(neutral.is_none() || reducer.is_pure_binary(), "{name}");
                assert_eq!(reducer.combine(value, neutral.unwrap_or(value)), neutral.and(Some(value)), "{name} {dtype}");
                if let Some(terminal) = reducer.terminal::<T>() {
                    assert_eq!(reducer.combine(terminal, value), Some(terminal), "{name} {dtype}");
                }
                assert!(!reducer.is_sparse_safe() || neutral.is_none_or(|neutral| neutral == T::default()), "{name}");
            });
        }
    }
    assert_eq!(pure_binary_count, 15);
    assert_eq!((Reduce::MAX.terminal::<i8>(), Reduce::MAX.terminal::<f32>()), (Some(127), None));
    assert_eq!(Reduce::of::<kernels::extend::Max>(), Reduce::MAX);
}
