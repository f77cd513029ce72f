//! Detects a first row that holds sizes instead of an edge.
//!
//! Such a file is rejected: without a banner, its symmetry and orientation are unknown.

use super::fields::{Row, parse_digits};
use crate::files::error::{ParseError, bail};
use crate::files::{Entries, Ids};

/// `ROWS COLUMNS ENTRIES` as in Matrix Market, or `NODES EDGES`.
pub(super) struct SizeLine {
    line_number: usize,
    sizes: Vec<u64>,
    /// The largest 1-based id that each column below it may hold.
    extents: [u64; 2],
    entry_count: u64,
}

impl SizeLine {
    /// Returns `None` if the row does not have the syntax of a size line.
    pub fn parse(row: &Row) -> Option<Self> {
        let sizes: Vec<_> =
            row.fields.iter().map(|field| parse_digits(field)).collect::<Option<_>>()?;
        let (extents, entry_count) = match sizes[..] {
            [node_count, edge_count] => ([node_count; 2], edge_count),
            [row_count, column_count, entry_count] => ([row_count, column_count], entry_count),
            _ => return None,
        };
        let size_line = Self { line_number: row.line_number, sizes, extents, entry_count };
        (!extents.contains(&0)).then_some(size_line)
    }

    /// Fails if the `next_rows` agree on another column count, and their ids are in range.
    pub fn check_column_count(&self, next_rows: &[Row]) -> Result<(), ParseError> {
        let Some(Row { fields, line_number }) = next_rows.first() else { return Ok(()) };
        let is_in_range = |(field, extent): (&&[u8], u64)| {
            fields.len() == 1 || parse_digits(field).is_some_and(|id| id <= extent)
        };
        if fields.len() != self.sizes.len()
            && fields.iter().zip(self.extents).all(is_in_range)
            && next_rows.iter().take(2).all(|row| row.fields.len() == fields.len())
        {
            return self
                .reject(&format!("line {line_number} has a column count of {}", fields.len()));
        }
        Ok(())
    }

    /// Fails if the sizes describe the other `edges`, the first of which was parsed from this line.
    pub fn check_counts(&self, edges: &Entries, has_mtx_extension: bool) -> Result<(), ParseError> {
        let row_count = edges.rows.len() as u64 - 1;
        let is_matrix = self.sizes.len() == 3;
        let has_matching_count = self.entry_count == row_count
            // An undirected graph may count each edge once and list it twice, or the reverse.
            || row_count >= 4 && (self.entry_count == 2 * row_count
                || self.entry_count.saturating_mul(2) == row_count)
            // A square matrix may be truncated.
            || is_matrix && self.extents[0] == self.extents[1]
                && row_count >= 2 && self.entry_count > row_count;
        if !(has_matching_count || is_matrix && has_mtx_extension) {
            return Ok(());
        }
        let is_in_range = |first_id: u64| {
            let contains = |(ids, extent): (&Ids, u64)| {
                ids.iter().skip(1).all(|id| (id as u64).wrapping_sub(first_id) < extent)
            };
            [&edges.rows, &edges.columns].into_iter().zip(self.extents).all(contains)
        };
        // Many lists of two edges would match by coincidence.
        let is_long_enough = row_count >= 2;
        if (is_matrix || is_long_enough) && is_in_range(1) || is_long_enough && is_in_range(0) {
            return self.reject(&format!("it bounds the ids of the {row_count} rows below it"));
        }
        Ok(())
    }

    fn reject(&self, evidence: &str) -> Result<(), ParseError> {
        let sizes: Vec<_> = self.sizes.iter().map(u64::to_string).collect();
        bail!(
            on self.line_number,
            "{:?} looks like a size line, since {evidence}. For Matrix Market, restore the banner \
             (such as %%MatrixMarket matrix coordinate real general). For an edge list, start the \
             line with #, or if it is an edge, add a header that names src and dst",
            sizes.join(" ")
        )
    }
}
