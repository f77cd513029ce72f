//! Reads arrays, sparse matrices and graphs from files, and writes arrays.
//!
//! The format is detected from a file's magic bytes, not from its name. Allocations grow with the
//! data actually read, never with a size that a header declares.

mod blocks;
mod bytes;
mod contents;
mod error;
mod graph;
mod ids;
mod metadata;
mod names;
mod npy;
mod npy_header;
mod npz;
mod reverse_edges;
mod scalar;
mod system;
mod text;
mod write;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use kernels::{Dyn, Tensor};

pub use blocks::{cast_to_f64, for_each_block, get_elements};
pub use bytes::{count_elements, gather_rows, replace_elements};
pub use contents::{Contents, CooArray, DataFile, Entries};
pub use error::FileError;
pub use graph::EdgeList;
pub use ids::Ids;
pub use metadata::{Direction, Metadata};
pub use scalar::{ConversionError, Scalar, convert_to, create_from_scalars};
pub use write::write_npy;

use contents::Format;
use error::{ParseError, bail};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// Reads a `.npy`, `.npz`, Matrix Market or edge-list file, gzipped or not.
pub fn read(path: impl AsRef<Path>) -> Result<DataFile, FileError> {
    read_as(path.as_ref(), |file, _| Ok(file))
}

/// Reads a `.npy` file or a Matrix Market array.
pub fn read_array(path: impl AsRef<Path>) -> Result<Tensor<Dyn>, FileError> {
    read_as(path.as_ref(), |file, _| match file.contents {
        Contents::Dense(array) => Ok(array),
        Contents::Matrix(_) => bail!("this is a sparse matrix, but a dense array is needed"),
        Contents::Coo(_) => bail!("this is a sparse array, but a dense array is needed"),
        Contents::Edges(_) => bail!("this is an edge list, but a dense array is needed"),
    })
}

/// Reads any file as a graph. A matrix's columns are sources and its rows destinations; duplicates
/// are parallel edges. `is_undirected` overrides the direction that the file declares.
pub fn read_graph(
    path: impl AsRef<Path>,
    is_undirected: Option<bool>,
) -> Result<EdgeList, FileError> {
    read_as(path.as_ref(), |file, format| EdgeList::new(file, format, is_undirected))
}

fn read_as<T>(
    path: &Path,
    convert: impl FnOnce(DataFile, Format) -> Result<T, ParseError>,
) -> Result<T, FileError> {
    load(path).and_then(|(file, format)| convert(file, format)).map_err(|error| error.in_file(path))
}

fn load(path: &Path) -> Result<(DataFile, Format), ParseError> {
    let file = File::open(path)?;
    let (magic, raw) = peek(Box::new(&file))?;
    let is_gzipped = magic.starts_with(GZIP_MAGIC);
    let (magic, mut source) =
        if is_gzipped { peek(Box::new(MultiGzDecoder::new(raw)))? } else { (magic, raw) };
    let is_seekable = file.metadata()?.is_file() && !is_gzipped;
    if magic == npy_header::MAGIC {
        let origin = if is_seekable { npy::Origin::File(&file) } else { npy::Origin::Stream };
        let contents = Contents::Dense(npy::read(&mut source, origin)?);
        return Ok((DataFile { contents, metadata: Metadata::default() }, Format::Npy));
    }
    if magic.starts_with(ZIP_MAGIC) {
        if is_seekable {
            return Ok((npz::read(&mut &file, false)?, Format::Npz));
        }
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        return Ok((npz::read(&mut Cursor::new(bytes), is_gzipped)?, Format::Npz));
    }
    let name = path.to_string_lossy().to_lowercase();
    let has_mtx_extension =
        [".mtx", ".mm"].iter().any(|extension| name.trim_end_matches(".gz").ends_with(extension));
    Ok((text::read(&mut source, has_mtx_extension)?, Format::Text))
}

type Source<'a> = Box<dyn Read + Send + 'a>;

/// The first bytes, and a reader that yields them again: a pipe cannot be rewound.
fn peek(mut source: Source) -> io::Result<(Vec<u8>, Source)> {
    let mut magic = Vec::new();
    source.by_ref().take(npy_header::MAGIC.len() as u64).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(source))))
}
