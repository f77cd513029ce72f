//! Parses the whitespace-separated tokens of a line.

use super::lines::Line;
use super::number::Number;
use crate::files::error::{ParseError, quote_bytes};

const END_OF_LINE: &str = "the end of the line";

/// Holds the unread part of a line.
#[derive(Clone, Copy)]
pub(super) struct Tokenizer<'a>(&'a [u8]);

impl<'a> Tokenizer<'a> {
    pub fn new(line: Line<'a>) -> Self {
        Self(line.bytes)
    }

    pub fn next_token(&mut self) -> Option<&'a [u8]> {
        self.0 = self.0.trim_ascii_start();
        let end = self.0.iter().position(u8::is_ascii_whitespace).unwrap_or(self.0.len());
        self.0.split_off(..end).filter(|token| !token.is_empty())
    }

    pub fn parse_keyword<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T, ParseError> {
        let start = *self;
        let token = self.next_token().unwrap_or_default();
        let choice = choices.iter().find(|(name, _)| token.eq_ignore_ascii_case(name.as_bytes()));
        choice.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            start.mismatch_error(&names.join(" or "))
        })
    }

    #[inline]
    pub fn parse_number<T: Number>(&mut self, expected: &str) -> Result<T, ParseError> {
        let start = *self;
        self.try_parse_number().ok_or_else(|| start.mismatch_error(expected))
    }

    pub fn parse_size(&mut self, expected: &str) -> Result<usize, ParseError> {
        let start = *self;
        self.parse_number::<i64>(expected)?.try_into().map_err(|_| start.mismatch_error(expected))
    }

    /// Parses a 1-based index, and returns it 0-based.
    pub fn parse_index(&mut self, axis: &str, extent: usize) -> Result<i64, ParseError> {
        let start = *self;
        match self.try_parse_number::<i64>() {
            Some(index) if (1..=extent as i64).contains(&index) => Ok(index - 1),
            _ => Err(start.mismatch_error(&format!("{axis} from 1 to {extent}"))),
        }
    }

    #[inline]
    pub fn expect_end(self) -> Result<(), ParseError> {
        if self.0.trim_ascii_start().is_empty() {
            Ok(())
        } else {
            Err(self.mismatch_error(END_OF_LINE))
        }
    }

    fn try_parse_number<T: Number>(&mut self) -> Option<T> {
        if let Some((number, [next, rest @ ..])) = T::parse_prefix(self.0.trim_ascii_start())
            && next.is_ascii_whitespace()
        {
            self.0 = rest;
            return Some(number);
        }
        T::parse_token(self.next_token()?)
    }

    #[cold]
    fn mismatch_error(mut self, expected: &str) -> ParseError {
        let found = self.next_token().map_or(END_OF_LINE.to_owned(), quote_bytes);
        ParseError::new(format!("expected {expected}, found {found}"))
    }
}
