//! The fast path for rows of two ids and an optional value, with single separators.
//!
//! It reports no errors: a row that it declines goes to the format's general parser.

use kernels::Complex64;

use super::number::{Number, accumulate_digits};

#[derive(Clone, Copy)]
pub(super) struct FastRowParser {
    pub separator: u8,
    /// The file's index base: 0 or 1.
    pub first_id: u64,
    pub extents: [usize; 2],
}

impl FastRowParser {
    /// Returns the ids and value of the first row of `text`, and the remaining lines.
    #[inline(always)]
    pub fn parse<T: Value>(self, text: &[u8]) -> Option<([i32; 2], T, &[u8])> {
        let (row, rest) = self.parse_id(text, 0)?;
        let (column, rest) = self.parse_id(rest.strip_prefix(&[self.separator])?, 1)?;
        match T::parse_after(self.separator, rest)? {
            (value, [b'\n', next_lines @ ..] | [b'\r', b'\n', next_lines @ ..]) => {
                Some(([row, column], value, next_lines))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn parse_id(self, text: &[u8], axis: usize) -> Option<(i32, &[u8])> {
        let (raw_id, rest) = accumulate_digits(0, text)?;
        let id = i32::try_from(raw_id.wrapping_sub(self.first_id)).ok()?;
        ((id as usize) < self.extents[axis]).then_some((id, rest))
    }
}

/// The value that follows the ids in a row.
pub(super) trait Value: Copy + Send + Sync {
    fn parse_after(separator: u8, text: &[u8]) -> Option<(Self, &[u8])>;
}

impl Value for () {
    fn parse_after(_: u8, text: &[u8]) -> Option<(Self, &[u8])> {
        Some(((), text))
    }
}

impl<T: Number + Copy + Send + Sync> Value for T {
    #[inline(always)]
    fn parse_after(separator: u8, text: &[u8]) -> Option<(Self, &[u8])> {
        T::parse_prefix(text.strip_prefix(&[separator])?)
    }
}

impl Value for Complex64 {
    fn parse_after(separator: u8, text: &[u8]) -> Option<(Self, &[u8])> {
        let (real, rest) = f64::parse_after(separator, text)?;
        let (imaginary, rest) = f64::parse_after(separator, rest)?;
        Some((Self::new(real, imaginary), rest))
    }
}
