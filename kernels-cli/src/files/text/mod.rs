//! The text formats: Matrix Market and edge lists.

mod attributes;
mod columns;
mod direction;
mod edge_list;
mod fast_path;
mod fields;
mod file;
mod header;
mod lines;
mod matrix_market;
mod matrix_market_fields;
pub(super) mod number;
mod records;
mod size_line;
mod tokenizer;

use std::io::Read;

use self::file::TextFile;
use super::DataFile;
use super::error::ParseError;

pub(super) fn read(
    source: &mut (dyn Read + Send),
    has_mtx_extension: bool,
) -> Result<DataFile, ParseError> {
    let file = TextFile::open(source)?;
    match matrix_market::Header::find(file.head())? {
        Some(header) => header.read_body(file),
        None => edge_list::read(file, has_mtx_extension),
    }
}
