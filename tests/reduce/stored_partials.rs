//! Partial results that the first release serialized, for the columns of `STORED_VALUES`.

use kernels::reduce::{Nan, reduce};
use kernels::{Complex64, Element, View};

const STORED_VALUES: [f64; 6] = [1.0, -2.0, 4.0, 0.5, 7.0, 3.0];
const LOCAL_VALUES: [f64; 2] = [6.0, -1.5];

/// Merging the stored bytes must give what merging this release's own bytes gives.
fn check_stored<T: Element, O: Element>(reducer: &str, nan: Nan, stored: &[u8]) {
    let run_partial = |values: &[f64]| {
        let values = Vec::from_iter(values.iter().map(|&value| Element::cast::<T>(value)));
        let input = View::new(&values, &[values.len() / 2, 2]).unwrap();
        reduce::<O, T>(reducer.parse().unwrap(), input).nan(nan).axis(0).run_partial().unwrap()
    };
    let [mut actual, mut expected] = [run_partial(&LOCAL_VALUES), run_partial(&LOCAL_VALUES)];
    actual.merge_bytes(stored).unwrap();
    expected.merge(&run_partial(&STORED_VALUES)).unwrap();
    assert_eq!(actual.finish().unwrap(), expected.finish().unwrap(), "{reducer} of {}", T::DTYPE);
    assert!(actual.merge_bytes(&stored[..stored.len() - 1]).is_err());
}

#[test]
fn bytes_of_the_first_release_still_merge() {
    macro_rules! check {
        ($($reducer:literal $name:literal: $input:ty => $output:ty, $nan:ident;)*) => {$(
            let stored = include_bytes!(concat!("partials/", $reducer, "-", $name, ".bin"));
            check_stored::<$input, $output>($reducer, Nan::$nan, stored);
        )*};
    }
    check! {
        "sum" "f64": f64 => f64, Propagate;
        "prod" "f64": f64 => f64, Propagate;
        "mean" "f64": f64 => f64, Propagate;
        "mean" "f64-skip": f64 => f64, Skip;
        "var" "f64": f64 => f64, Propagate;
        "stddev" "f64": f64 => f64, Propagate;
        "max" "f64": f64 => f64, Propagate;
        "idxmax" "f64": f64 => u64, Propagate;
        "sum" "f32": f32 => f32, Propagate;
        "var" "f32": f32 => f32, Propagate;
        "sum" "i64": i64 => i64, Propagate;
        "sum" "c128": Complex64 => Complex64, Propagate;
        "prod" "c128": Complex64 => Complex64, Propagate;
    }
}
