//! ndarray's reductions of an f32 matrix, behind one C function.

use std::ffi::{CStr, c_char};

use ndarray::{ArrayD, ArrayView2, Axis, arr0};

/// Computes a new array, and copies it to `out` unless that is null. A negative axis is all axes.
///
/// # Safety
/// `call` must be a C string, `values` a row-major matrix, and `out` null or writable for the
/// whole result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn reduce(
    call: *const c_char,
    values: *const f32,
    row_count: usize,
    column_count: usize,
    axis: isize,
    out: *mut f32,
) {
    // SAFETY: by this function's contract, `call` is NUL-terminated and `values` has
    // `row_count * column_count` elements.
    let (call, x) = unsafe {
        (CStr::from_ptr(call), ArrayView2::from_shape_ptr((row_count, column_count), values))
    };
    let result: ArrayD<f32> = match (call.to_bytes(), usize::try_from(axis).map(Axis)) {
        (b"sum", Ok(axis)) => x.sum_axis(axis).into_dyn(),
        (b"sum", _) => arr0(x.sum()).into_dyn(),
        (b"max", Ok(Axis(1))) => {
            x.map_axis(Axis(1), |row| row.fold(f32::MIN, |a, &b| a.max(b))).into_dyn()
        }
        (b"max", Ok(axis)) => x.fold_axis(axis, f32::MIN, |a, &b| a.max(b)).into_dyn(),
        (b"max", _) => arr0(x.fold(f32::MIN, |a, &b| a.max(b))).into_dyn(),
        (b"var", Ok(axis)) => x.var_axis(axis, 0.0).into_dyn(),
        (b"var", _) => arr0(x.var(0.0)).into_dyn(),
        (b"cumsum", Ok(axis)) => {
            let mut sums = x.to_owned();
            sums.accumulate_axis_inplace(axis, |&previous, sum| *sum += previous);
            sums.into_dyn()
        }
        _ => x.t().as_standard_layout().into_owned().into_dyn(),
    };
    if !out.is_null() {
        // SAFETY: by this function's contract, a non-null `out` has `result.len()` elements.
        result.iter().enumerate().for_each(|(i, &value)| unsafe { out.add(i).write(value) });
    }
    std::hint::black_box(result);
}
