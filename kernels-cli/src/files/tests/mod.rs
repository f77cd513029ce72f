mod bytes;
mod convert;
mod direction;
mod edge_list;
mod graph;
mod matrix_market;
mod npy;
mod npz;
mod number;

use std::io::Write;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;

use kernels::{Dyn, Element, Tensor, View};

use super::{Contents, EdgeList, Entries, FileError, Ids, Metadata, read, read_graph};

fn create_vector<T: Element>(values: &[T]) -> Tensor<Dyn> {
    create_tensor(&[values.len()], values)
}

fn create_tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor<Dyn> {
    Tensor::from_view(View::new(values, shape).unwrap().into_dyn()).unwrap()
}

/// Runs `reader` on a temporary file that holds `bytes`. Returns an error's message without the
/// path.
fn run_reader<T>(
    reader: impl FnOnce(PathBuf) -> Result<T, FileError>,
    bytes: impl AsRef<[u8]>,
) -> Result<T, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    let name = path.display().to_string();
    reader(path).map_err(|error| error.to_string().strip_prefix(&name).unwrap().to_owned())
}

#[track_caller]
fn read_contents(bytes: impl AsRef<[u8]>) -> Contents {
    run_reader(read, bytes).unwrap().contents
}

#[track_caller]
fn read_metadata(bytes: impl AsRef<[u8]>) -> Metadata {
    run_reader(read, bytes).unwrap().metadata
}

fn parse_graph(bytes: impl AsRef<[u8]>, is_undirected: Option<bool>) -> Result<EdgeList, String> {
    run_reader(|path| read_graph(path, is_undirected), bytes)
}

#[track_caller]
fn assert_rejected(bytes: impl AsRef<[u8]>, expected_prefix: &str) {
    let message = run_reader(read, bytes).unwrap_err();
    assert!(message.starts_with(expected_prefix), "{message}");
}

fn create_entries(
    shape: [usize; 2],
    rows: &[i32],
    columns: &[i32],
    values: Option<Tensor<Dyn>>,
) -> Entries {
    Entries { shape, rows: Ids::I32(rows.to_vec()), columns: Ids::I32(columns.to_vec()), values }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn encode_npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}
