//! The value types of Matrix Market's fields.

use kernels::{Complex64, Dyn, Tensor, View};

use super::fast_path::Value;
use super::tokenizer::Tokenizer;
use crate::files::error::ParseError;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

fn from_column_major<T: kernels::Element>(
    values: &[T],
    shape: &[usize],
) -> kernels::Result<Tensor<Dyn>> {
    let reversed: Vec<usize> = shape.iter().rev().copied().collect();
    Tensor::from_view(View::new(values, &reversed)?.into_dyn().transposed())
}

/// The value type of a Matrix Market field.
pub(super) trait Element: Value + Default {
    fn parse(tokens: &mut Tokenizer) -> Result<Self, ParseError>;
    fn mirrored(self, symmetry: Symmetry) -> Self;
    /// Converts column-major `values`. Returns `None` for the pattern field.
    fn to_tensor(values: &[Self], shape: &[usize]) -> Option<kernels::Result<Tensor<Dyn>>>;

    fn can_negate(self) -> bool {
        true
    }
}

impl Element for () {
    fn parse(_: &mut Tokenizer) -> Result<Self, ParseError> {
        Ok(())
    }

    fn mirrored(self, _: Symmetry) -> Self {}

    fn to_tensor(_: &[Self], _: &[usize]) -> Option<kernels::Result<Tensor<Dyn>>> {
        None
    }
}

impl Element for i64 {
    fn parse(tokens: &mut Tokenizer) -> Result<Self, ParseError> {
        tokens.parse_number("a 64-bit integer")
    }

    fn mirrored(self, symmetry: Symmetry) -> Self {
        if symmetry == Symmetry::Skew { -self } else { self }
    }

    fn to_tensor(values: &[Self], shape: &[usize]) -> Option<kernels::Result<Tensor<Dyn>>> {
        Some(from_column_major(values, shape))
    }

    fn can_negate(self) -> bool {
        self != i64::MIN
    }
}

impl Element for u64 {
    fn parse(tokens: &mut Tokenizer) -> Result<Self, ParseError> {
        tokens.parse_number("an unsigned 64-bit integer")
    }

    fn mirrored(self, _: Symmetry) -> Self {
        self
    }

    /// Graph features can be i64 but not u64, so this is i64 unless a sum could overflow that.
    fn to_tensor(values: &[Self], shape: &[usize]) -> Option<kernels::Result<Tensor<Dyn>>> {
        let total: u128 = values.iter().map(|&value| u128::from(value)).sum();
        if i64::try_from(total).is_err() {
            return Some(from_column_major(values, shape));
        }
        let signed: Vec<i64> = values.iter().map(|value| value.cast_signed()).collect();
        Some(from_column_major(&signed, shape))
    }
}

impl Element for f64 {
    fn parse(tokens: &mut Tokenizer) -> Result<Self, ParseError> {
        tokens.parse_number("a number")
    }

    fn mirrored(self, symmetry: Symmetry) -> Self {
        if symmetry == Symmetry::Skew { -self } else { self }
    }

    fn to_tensor(values: &[Self], shape: &[usize]) -> Option<kernels::Result<Tensor<Dyn>>> {
        Some(from_column_major(values, shape))
    }
}

impl Element for Complex64 {
    fn parse(tokens: &mut Tokenizer) -> Result<Self, ParseError> {
        let real = tokens.parse_number("a real part")?;
        Ok(Self::new(real, tokens.parse_number("an imaginary part")?))
    }

    fn mirrored(self, symmetry: Symmetry) -> Self {
        match symmetry {
            Symmetry::General | Symmetry::Symmetric => self,
            Symmetry::Skew => -self,
            Symmetry::Hermitian => self.conj(),
        }
    }

    fn to_tensor(values: &[Self], shape: &[usize]) -> Option<kernels::Result<Tensor<Dyn>>> {
        Some(from_column_major(values, shape))
    }
}
