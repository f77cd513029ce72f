//! Splits text into numbered lines.

use std::iter;

use memchr::{memchr, memchr_iter};

/// Consecutive complete lines.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub bytes: &'a [u8],
    pub first_line: usize,
}

/// A line that is not blank.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub number: usize,
    pub bytes: &'a [u8],
}

impl Line<'_> {
    pub fn starts_with_digit(self) -> bool {
        self.bytes.trim_ascii_start().first().is_some_and(u8::is_ascii_digit)
    }
}

impl<'a> Text<'a> {
    pub fn lines(mut self) -> impl Iterator<Item = Line<'a>> {
        iter::from_fn(move || self.take_line())
    }

    #[inline]
    pub fn take_line(&mut self) -> Option<Line<'a>> {
        loop {
            let line = Line { number: self.first_line, bytes: self.take_lines_through(0)? };
            self.first_line += 1;
            if !line.bytes.trim_ascii_start().is_empty() {
                return Some(line);
            }
        }
    }

    pub fn starting_at(mut self, line: usize) -> Self {
        while self.first_line < line && self.take_lines_through(0).is_some() {
            self.first_line += 1;
        }
        self
    }

    /// Consumes the text in chunks of about `size` bytes, and returns each with its line count.
    pub fn take_chunks(&mut self, size: usize) -> Vec<(Self, usize)> {
        let mut chunks = Vec::new();
        while let Some(bytes) = self.take_lines_through(size) {
            let line_count =
                memchr_iter(b'\n', bytes).count() + usize::from(!bytes.ends_with(b"\n"));
            chunks.push((Self { bytes, first_line: self.first_line }, line_count));
            self.first_line += line_count;
        }
        chunks
    }

    /// Consumes the text through the end of the line that contains byte `offset`.
    #[inline]
    fn take_lines_through(&mut self, offset: usize) -> Option<&'a [u8]> {
        let newline = self.bytes.get(offset..).and_then(|rest| memchr(b'\n', rest));
        let end = newline.map_or(self.bytes.len(), |index| offset + index + 1);
        self.bytes.split_off(..end).filter(|taken| !taken.is_empty())
    }
}
