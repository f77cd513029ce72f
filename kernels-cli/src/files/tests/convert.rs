use kernels::f16;

use super::*;
use crate::files::convert_to;

fn convert<T: Element>(source: &Tensor<Dyn>) -> Result<Tensor<T>, String> {
    let converted = convert_to(source, T::DTYPE).map_err(|error| error.to_string())?;
    Ok(converted.downcast().unwrap())
}

#[test]
fn integers_convert_exactly_or_fail() {
    assert_eq!(*convert::<i64>(&create_vector(&[(1_u64 << 60) + 1])).unwrap(), [(1 << 60) + 1]);
    assert_eq!(*convert::<i8>(&create_vector(&[-128.0, 127.0])).unwrap(), [-128, 127]);
    for value in [0.5, f64::NAN, f64::INFINITY, 2_f64.powi(63)] {
        assert!(convert::<i64>(&create_vector(&[value])).is_err(), "{value}");
    }
    assert!(convert::<i64>(&create_vector(&[1_u64 << 63])).is_err());
    assert_eq!(convert::<u32>(&create_vector(&[-1_i32])).unwrap_err(), "-1 does not fit dtype u32");
}

#[test]
fn floats_round_but_do_not_overflow() {
    assert_eq!(
        *convert::<f32>(&create_vector(&[0.1, f64::INFINITY])).unwrap(),
        [0.1, f32::INFINITY]
    );
    assert!(convert::<f32>(&create_vector(&[1e300])).is_err());
    assert!(convert::<f16>(&create_vector(&[70_000_i32])).is_err());
}
