//! Reductions of bools that stop at the first match, on input whose matches are known.

use kernels::reduce::{self, Reduce};
use kernels::{DType, Options, Result, SimdLevel, View};

const SEARCHES: [(Reduce, bool); 2] = [(Reduce::IDXMAX, true), (Reduce::IDXMIN, false)];

#[test]
fn first_match_is_found_at_every_index() -> Result<()> {
    for ((reducer, target), len) in
        SEARCHES.into_iter().flat_map(|search| [7, 8, 13, 72, 1101].map(|len| (search, len)))
    {
        // Row `i` matches from index `i` on, at every third index. The last row has no match.
        let is_match = |index: usize| {
            (index % len).checked_sub(index / len).is_some_and(|distance| distance % 3 == 0)
        };
        let bools = Vec::from_iter((0..(len + 1) * len).map(|index| is_match(index) == target));
        let bytes = Vec::from_iter(
            bools.iter().zip(0..).map(|(&value, index)| u8::from(value) << (index % 8)),
        );
        let expected = Vec::from_iter((0..len as u16).chain([0]));
        for simd in SimdLevel::available() {
            let options = Options { simd: Some(simd), ..Options::default() };
            let call = reduce::reduce::<u16, _>(reducer, View::new(&bools, &[len + 1, len])?);
            assert_eq!(*call.axis(1).options(options).run()?, expected);
            let call = reduce::reduce::<u16, _>(reducer, View::new(&bytes, &[len + 1, len])?);
            assert_eq!(*call.compute(DType::Bool).axis(1).options(options).run()?, expected);
            let logical = if target { Reduce::LOR } else { Reduce::LAND };
            let call = reduce::reduce::<bool, _>(logical, View::new(&bytes, &[len + 1, len])?);
            assert_eq!(
                *call.axis(1).options(options).run()?,
                [vec![target; len], vec![!target]].concat()
            );
        }
    }
    Ok(())
}

#[test]
fn earliest_match_of_any_segment_wins() -> Result<()> {
    let len = 3_000_001;
    for (reducer, target) in SEARCHES {
        let mut bools = vec![!target; len];
        assert_eq!(reduce::reduce::<u64, _>(reducer, &bools).run_scalar()?, 0);
        for index in [len - 1, 2_000_000, 1 << 20, (1 << 20) - 1, 5] {
            bools[index] = target;
            assert_eq!(reduce::reduce::<u64, _>(reducer, &bools).run_scalar()?, index as u64);
        }
    }
    Ok(())
}
