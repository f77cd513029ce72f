//! Reads a graph or a sparse array from a `.npz` archive.

mod archive;
mod graph;
mod ids;
mod sparse;

use std::sync::Mutex;

use self::archive::{Archive, SeekableRead};
use super::error::{ParseError, bail};
use super::{DataFile, Metadata};

pub(super) fn read(
    source: &mut dyn SeekableRead,
    was_gzipped: bool,
) -> Result<DataFile, ParseError> {
    let source = Mutex::new(source);
    let mut archive = Archive::open(&source, was_gzipped)?;
    let mut metadata = Metadata::default();
    let contents = if archive.has("src") || archive.has("dst") {
        graph::read(&mut archive, &mut metadata)?
    } else if archive.has("shape") && archive.has("data") {
        sparse::read(&mut archive)?
    } else {
        let names: Vec<_> = archive.unread.iter().take(8).collect();
        bail!(
            "expected a graph (arrays src and dst) or a matrix from scipy.sparse.save_npz, but the \
             archive holds {names:?}; save a dense array with numpy.save"
        )
    };
    metadata.direction = graph::read_direction(&mut archive)?;
    metadata.unused = archive.unread.into_iter().collect();
    Ok(DataFile { contents, metadata })
}
