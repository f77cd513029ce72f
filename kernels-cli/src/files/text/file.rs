//! Parses the lines of a text file in parallel, one batch at a time.

use std::io::{BufRead, BufReader, Read};
use std::mem;

use super::fast_path::{FastRowParser, Value};
use super::lines::{Line, Text};
use super::records::Records;
use crate::files::error::{ParseError, bail};
use crate::files::system;
use crate::parallel;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Bytes per read, which also limits the length of a line and of the preamble. Reusing two such
/// buffers is much faster than faulting in the whole file. Tiny in tests, so that small files span
/// many batches.
pub(super) const BATCH_BYTES: usize = if cfg!(any(test, fuzzing)) { 1 << 10 } else { 1 << 21 };
/// Bytes per parallel task.
const CHUNK_BYTES: usize = BATCH_BYTES / 32;

pub(super) struct TextFile<'a> {
    source: Source<'a>,
    batch: Vec<u8>,
}

impl<'a> TextFile<'a> {
    pub fn open(reader: &'a mut (dyn Read + Send)) -> Result<Self, ParseError> {
        let mut source = Source { reader: BufReader::new(reader), line_end: None };
        let mut batch = Vec::new();
        source.read_batch(&mut batch)?;
        if batch.starts_with(BYTE_ORDER_MARK) {
            batch.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Self { source, batch })
    }

    /// The first batch, which must contain the first data row.
    pub fn head(&self) -> Text<'_> {
        Text { bytes: &self.batch, first_line: 1 }
    }

    /// Parses the lines from line number `start` on, with `parse_line` where `fast_parser`
    /// declines. Returns the error of the first invalid line.
    pub fn parse<T: Value>(
        mut self,
        start: usize,
        fast_parser: Option<FastRowParser>,
        parse_line: &ParseLine<T>,
    ) -> Result<Records<T>, ParseError> {
        let mut records = Records::with_capacity(0);
        let mut chunk_records = Vec::new();
        let mut next_batch = Vec::new();
        let mut first_line = 1;
        while !self.batch.is_empty() {
            let mut text = Text { bytes: &self.batch, first_line }.starting_at(start);
            // Appending the previous batch and reading the next overlap with parsing this one.
            let (mut read, mut parsed) = (Ok(()), Ok(Vec::new()));
            parallel::join(
                &mut || {
                    read = records
                        .append(&chunk_records)
                        .and_then(|()| self.source.read_batch(&mut next_batch));
                },
                &mut || {
                    let chunks = text.take_chunks(CHUNK_BYTES);
                    let parse = |index: usize| {
                        let (text, line_count) = chunks[index];
                        parse_chunk(text, line_count, fast_parser, parse_line)
                    };
                    parsed = parallel::map(chunks.len(), &parse).collect();
                },
            );
            // A read error takes precedence, since it may be the cause of a parse error.
            read?;
            chunk_records = parsed?;
            first_line = text.first_line;
            mem::swap(&mut self.batch, &mut next_batch);
        }
        records.append(&chunk_records)?;
        records.last_line = first_line - 1;
        Ok(records)
    }
}

type ParseLine<'a, T> = dyn Fn(Line, &mut Records<T>) -> Result<(), ParseError> + Sync + 'a;

fn parse_chunk<T: Value>(
    mut text: Text,
    line_count: usize,
    fast_parser: Option<FastRowParser>,
    parse_line: &ParseLine<T>,
) -> Result<Records<T>, ParseError> {
    let mut records = Records::with_capacity(line_count);
    loop {
        if let Some(fast_parser) = fast_parser {
            let (mut rest, previous_count) = (text.bytes, records.values.len());
            while let Some(([row, column], value, next)) = fast_parser.parse(rest) {
                records.push_ids(row.into(), column.into());
                records.values.push(value);
                rest = next;
            }
            text = Text {
                bytes: rest,
                first_line: text.first_line + records.values.len() - previous_count,
            };
        }
        let Some(line) = text.take_line() else { return Ok(records) };
        parse_line(line, &mut records).map_err(|error| error.on_line(line.number))?;
    }
}

struct Source<'a> {
    reader: BufReader<&'a mut (dyn Read + Send)>,
    /// Detected from the first batch.
    line_end: Option<u8>,
}

impl Source<'_> {
    /// Fills `batch` with whole lines that end in LF.
    fn read_batch(&mut self, batch: &mut Vec<u8>) -> Result<(), ParseError> {
        batch.clear();
        system::reserve(batch, 2 * BATCH_BYTES)?;
        self.reader.by_ref().take(BATCH_BYTES as u64).read_to_end(batch)?;
        // Excel's "CSV (Macintosh)" ends lines with CR alone.
        let line_end = *self.line_end.get_or_insert_with(|| {
            let has = |byte| batch.trim_ascii_end().contains(&byte);
            if !has(b'\n') && has(b'\r') { b'\r' } else { b'\n' }
        });
        let rest_of_line =
            self.reader.by_ref().take(BATCH_BYTES as u64).read_until(line_end, batch)?;
        if rest_of_line == BATCH_BYTES && batch.last() != Some(&line_end) {
            bail!("this is no known binary format, and has a line of over {BATCH_BYTES} bytes");
        }
        if line_end == b'\r' {
            batch.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(())
    }
}
