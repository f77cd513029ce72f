//! Adds the duplicate entries of a sparse input without overflow or accumulated rounding error.

use anyhow::{Result, bail};
use kernels::reduce::{Duplicates, SortedCoo};
use kernels::{Complex64, DType, Dyn, Tensor};

use crate::files::{
    ConversionError, Scalar, count_elements, create_from_scalars, gather_rows, replace_elements,
};

/// One value for each stored element: the sum of its entries, or for bools their logical or.
/// If a sum does not fit the dtype of `values`, the result has the widest dtype of the same kind.
pub fn sum_duplicates(coo: &SortedCoo, values: Tensor<Dyn>) -> Result<Tensor<Dyn>> {
    let Some(first_sources) = &coo.sources else { return Ok(values) };
    let mut entries =
        gather_rows(&values, first_sources.len(), &|entry| first_sources[entry] as usize)?;
    let Duplicates { positions, starts, sources } = &coo.duplicates;
    let mut sum_occurrences = |index: usize| {
        let end = starts.get(index + 1).map_or(sources.len(), |&end| end as usize);
        sum_entries(&sources[starts[index] as usize..end], &values)
    };
    let widest = match values.dtype() {
        dtype if dtype.is_signed() => DType::I64,
        dtype if dtype.is_unsigned() => DType::U64,
        dtype if dtype.is_complex() => DType::C128,
        _ => DType::F64,
    };
    for dtype in [values.dtype(), widest] {
        let sums = match create_from_scalars(dtype, &[positions.len()], &mut sum_occurrences) {
            Err(ConversionError::OutOfRange(..)) => continue,
            sums => sums?,
        };
        if dtype != entries.dtype() {
            let shape = [count_elements(&entries)];
            entries =
                create_from_scalars(dtype, &shape, &mut |entry| Scalar::read(&entries, entry))?;
        }
        replace_elements(&mut entries, positions, &sums);
        return Ok(entries);
    }
    bail!("input: the sum of duplicate entries overflows {widest}; save the values as floats")
}

/// Adds the `values` at the positions `entries`.
fn sum_entries(entries: &[i64], values: &Tensor<Dyn>) -> Scalar {
    let get_value = |&entry: &i64| Scalar::read(values, entry as usize);
    let get_integer = |entry| match get_value(entry) {
        Scalar::Integer(value) => Some(value),
        _ => None,
    };
    match entries.iter().map(get_integer).sum::<Option<i128>>() {
        Some(sum) if values.dtype() == DType::Bool => Scalar::Integer(sum.min(1)),
        Some(sum) => Scalar::Integer(sum),
        None => Scalar::Complex(sum_pairwise(entries, &|entry| get_value(entry).cast())),
    }
}

fn sum_pairwise(entries: &[i64], get_value: &dyn Fn(&i64) -> Complex64) -> Complex64 {
    if let [entry] = entries {
        return get_value(entry);
    }
    let (left, right) = entries.split_at(entries.len() / 2);
    sum_pairwise(left, get_value) + sum_pairwise(right, get_value)
}
