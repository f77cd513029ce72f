//! Parses a reduce golden vector and compares results with it.

use kernels::reduce::{Absent, Compressed, Matrix, Order, Reduce, Values};
use kernels::{Complex64, DType, Element, Result};
use serde_json::Value;

use crate::vectors::{Vectors, get_str};

/// `with_type!(name, T => body)` evaluates `body` with `T` as the type of the dtype `name`.
macro_rules! with_type {
    ($name:expr, $t:ident => $body:expr) => {
        with_type!(@ $name, $t, $body, bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64, kernels::Complex32, kernels::Complex64)
    };
    (@ $name:expr, $t:ident, $body:expr, $($rust:ty),*) => {
        match $name {
            $(name if name == <$rust>::DTYPE.name() => {
                type $t = $rust;
                $body
            })*
            name => panic!("unknown dtype {name}"),
        }
    };
}
pub(crate) use with_type;

pub struct Case<'a> {
    pub vectors: &'a Vectors,
    pub fields: &'a Value,
}

impl Case<'_> {
    pub fn get_str(&self, field: &str) -> &str {
        get_str(self.fields, field)
    }

    pub fn get_usizes(&self, field: &str) -> Vec<usize> {
        serde_json::from_value(self.fields[field].clone()).unwrap()
    }

    /// A tensor's elements. Complex ones are stored as pairs of floats.
    pub fn read_elements<T: Element>(&self, name: &str) -> Option<Vec<T>> {
        let pairs = |parts: &[f64]| {
            parts.chunks(2).map(|pair| Complex64::new(pair[0], pair[1]).cast()).collect()
        };
        Some(match T::DTYPE {
            DType::C64 => {
                let parts = self.vectors.tensor::<f32>(self.fields, name)?;
                pairs(&parts.iter().copied().map(f64::from).collect::<Vec<_>>())
            }
            DType::C128 => pairs(&self.vectors.tensor::<f64>(self.fields, name)?),
            _ => self.vectors.tensor::<T>(self.fields, name)?.into_vec(),
        })
    }

    /// The strides of the values if the input is a dense view, or `None` if it is a `Matrix`.
    pub fn strides(&self) -> Option<Vec<isize>> {
        let (shape, is_by_row) = (self.get_usizes("shape"), self.get_str("order") == "row");
        let inner = |axis: usize| if is_by_row { &shape[axis + 1..] } else { &shape[..axis] };
        let strides = (0..shape.len()).map(|axis| inner(axis).iter().product::<usize>() as isize);
        (self.get_str("format") == "dense" && self.get_str("kind") != "monoid")
            .then(|| strides.collect())
    }

    pub fn with_matrix<T: Element>(
        &self,
        values: &[T],
        callback: impl FnOnce(&Matrix<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let (shape, is_by_row) = (self.get_usizes("shape"), self.get_str("order") == "row");
        let (shape, order) =
            ([shape[0], shape[1]], if is_by_row { Order::ByRow } else { Order::ByColumn });
        let values =
            if self.fields["iso"] == true { Values::Iso(values[0]) } else { Values::Each(values) };
        let bitmap = self.read_elements::<u8>("bitmap");
        let [lines, offsets, indices] =
            ["major", "indptr", "indices"].map(|name| self.read_elements::<i64>(name));
        let matrix = match (&bitmap, &offsets, &indices) {
            (Some(bitmap), ..) => Matrix::bitmap(shape, order, bitmap, values),
            (_, Some(offsets), Some(indices)) => {
                let arrays = Compressed { lines: lines.as_deref(), offsets, indices, zombies: 0 };
                Matrix::compressed(shape, order, arrays, values)
            }
            _ => Matrix::full(shape, order, values),
        }?;
        assert_eq!(matrix.format().name(), self.get_str("format"));
        callback(&matrix)
    }

    pub fn reducer(&self) -> Reduce {
        let reducer = match (self.get_str("kind"), self.get_str("op")) {
            ("monoid", "min") => Reduce::MIN_MONOID,
            ("monoid", "max") => Reduce::MAX_MONOID,
            (_, op) => op.parse().unwrap(),
        };
        assert_eq!(reducer.is_monoid(), self.get_str("absent") == Absent::Skip.name());
        reducer
    }

    pub fn axes(&self) -> Vec<isize> {
        self.get_usizes("axes").into_iter().map(|axis| axis as isize).collect()
    }

    pub fn compare<O: Element>(&self, actual: &[O]) {
        let expected = self.read_elements::<O>("expected").unwrap();
        assert_eq!(actual.len(), expected.len(), "{}", self.fields);
        for (output_index, (&actual, &expected)) in actual.iter().zip(&expected).enumerate() {
            assert!(
                self.is_match(actual, expected),
                "output {output_index}: expected {expected:?}, got {actual:?}, in {}",
                self.fields
            );
        }
    }

    fn is_match<O: Element>(&self, actual: O, expected: O) -> bool {
        let (actual_complex, expected_complex) =
            (actual.cast::<Complex64>(), expected.cast::<Complex64>());
        let [rtol, atol] = ["rtol", "atol"].map(|field| self.fields[field].as_f64().unwrap());
        let is_close = expected_complex.is_finite()
            && (actual_complex - expected_complex).norm() <= atol + rtol * expected_complex.norm();
        actual == expected
            || actual_complex.is_nan() && expected_complex.is_nan()
            || self.get_str("check") == "close" && is_close
    }

    pub fn compare_monoid<O: Element>(&self, dense: &[O], indices: &[usize], values: &[O]) {
        let present = self.read_elements::<u8>("expected_present").unwrap();
        assert!(
            (0..present.len())
                .filter(|&output_index| present[output_index] == 1)
                .eq(indices.iter().copied()),
            "{}",
            self.fields
        );
        for (&output_index, &value) in indices.iter().zip(values) {
            assert!(
                self.is_match(value, dense[output_index]),
                "output {output_index} of {}",
                self.fields
            );
        }
        if self.get_str("check") != "member" {
            return self.compare(dense);
        }
        let stored = self.read_elements::<O>("values").unwrap();
        let slots = self.list_entries();
        for (output_index, &actual) in dense.iter().enumerate() {
            let first = slots
                .iter()
                .find(|entry| entry.0 == output_index)
                .map(|entry| stored[entry.1.min(stored.len() - 1)]);
            assert_eq!(
                actual,
                first.unwrap_or_default(),
                "output {output_index} of {}",
                self.fields
            );
        }
    }

    /// The output index and the storage index of each entry, in storage order.
    fn list_entries(&self) -> Vec<(usize, usize)> {
        let (major, shape) =
            (usize::from(self.get_str("order") == "col"), self.get_usizes("shape"));
        let [lines, offsets, indices] =
            ["major", "indptr", "indices"].map(|name| self.read_elements::<i64>(name));
        let (bitmap, minor_len) = (self.read_elements::<u8>("bitmap"), shape[1 - major]);
        let entries: Vec<[usize; 2]> = match offsets.zip(indices) {
            Some((offsets, indices)) => (0..indices.len())
                .map(|slot| {
                    let line = offsets.partition_point(|&offset| offset <= slot as i64) - 1;
                    [
                        lines.as_ref().map_or(line, |lines| lines[line] as usize),
                        indices[slot] as usize,
                    ]
                })
                .collect(),
            None => {
                (0..shape[0] * shape[1]).map(|slot| [slot / minor_len, slot % minor_len]).collect()
            }
        };
        let axes = self.get_usizes("axes");
        let output_index = |coordinates: [usize; 2]| {
            if axes.len() == 2 { 0 } else { coordinates[usize::from(axes[0] == major)] }
        };
        let slots = (0..entries.len())
            .filter(|&slot| bitmap.as_ref().is_none_or(|bitmap| bitmap[slot] == 1));
        slots.map(|slot| (output_index(entries[slot]), slot)).collect()
    }
}
