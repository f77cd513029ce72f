//! Fuzzes the file readers: accepted input must be consistent and independent of line endings.

use std::io::{Cursor, Write};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::constructors::generate_number;
use crate::files::{self, Contents};

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new_in(".").unwrap());

fn read(bytes: &[u8]) -> Option<Contents> {
    FILE.as_file().write_all_at(bytes, 0).unwrap();
    FILE.as_file().set_len(bytes.len() as u64).unwrap();
    let contents = files::read(FILE.path()).ok()?.contents;
    if let Contents::Matrix(entries) | Contents::Edges(entries) = &contents {
        for (ids, extent) in [&entries.rows, &entries.columns].into_iter().zip(entries.shape) {
            assert_eq!(ids.len(), contents.entry_count());
            assert!(ids.iter().all(|id| id >= 0 && (id as usize) < extent));
        }
        assert!(
            entries.values.as_ref().is_none_or(
                |values| values.shape().first().unwrap_or(&1) == &contents.entry_count()
            )
        );
    }
    Some(contents)
}

/// Strings are compared instead of values so that NaN equals itself.
fn read_as_debug_string(bytes: &[u8]) -> String {
    format!("{:?}", read(bytes))
}

fn read_graph() {
    for is_undirected in [None, Some(false), Some(true)] {
        let Ok(graph) = files::read_graph(FILE.path(), is_undirected) else { continue };
        assert!(
            graph
                .weights
                .as_ref()
                .is_none_or(|weights| weights.shape().first().unwrap_or(&1) == &graph.src.len())
        );
        assert!(graph.num_src.max(graph.num_dst) <= 1 << 24);
        assert!(graph.src.iter().all(|id| (id as usize) < graph.num_src));
        assert!(graph.dst.iter().all(|id| (id as usize) < graph.num_dst));
    }
}

pub fn number(input: Unstructured) -> Result<()> {
    let is_allowed = |byte: &u8| byte.is_ascii_graphic() && !b"dD".contains(byte);
    let token: String =
        input.take_rest().iter().copied().filter(is_allowed).map(char::from).collect();
    let file = format!("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 {token}\n");
    let actual = match read(file.as_bytes()) {
        Some(Contents::Matrix(files::Entries { values: Some(values), .. })) => {
            Some(values.downcast_slice::<f64>().unwrap()[0])
        }
        _ => None,
    };
    if token.len() < 900 {
        assert_eq!(actual.map(f64::to_bits), token.parse().ok().map(f64::to_bits), "{token}");
    }
    Ok(())
}

pub fn text(input: Unstructured) -> Result<()> {
    let bytes = input.take_rest();
    let expected = read_as_debug_string(bytes);
    read_graph();
    // A trailing space also disables the `FastRowParser`.
    if bytes.len() < 300 && bytes.is_ascii() && !bytes.contains(&b'\r') {
        let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
        assert_eq!(read_as_debug_string(&lines.join(&b" \r\n"[..])), expected);
    }
    Ok(())
}

fn encode_npy(header: &[u8], data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header, data].concat()
}

/// The first line is the header, and the rest is the data.
pub fn npy(input: Unstructured) -> Result<()> {
    let mut parts = input.take_rest().splitn(2, |&byte| byte == b'\n');
    let file = encode_npy(parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let expected = read_as_debug_string(&file);
    read_graph();
    if file.len().is_multiple_of(8) {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
        gzip.write_all(&file).unwrap();
        assert_eq!(read_as_debug_string(&gzip.finish().unwrap()), expected);
    }
    Ok(())
}

/// Builds a valid archive of arbitrary arrays, since random bytes would fail the checksums, and
/// then mutates some bytes.
pub fn npz(mut input: Unstructured) -> Result<()> {
    let names = *input.choose(&[
        &["src", "dst", "num_src", "num_dst", "weight", "directed"][..],
        &["format", "shape", "data", "indptr", "indices"],
        &["format", "shape", "data", "row", "col"],
        &["format", "shape", "data", "coords"],
    ])?;
    let method = [CompressionMethod::Stored, CompressionMethod::Deflated];
    let options = SimpleFileOptions::default()
        .compression_method(method[usize::from(input.arbitrary::<u8>()? == 1)])
        .large_file(input.arbitrary()?);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for &name in names {
        let Some(len) = input.int_in_range(0..=7_usize)?.checked_sub(1) else { continue };
        let descr = *input.choose(&["<i8", "<i4", "<u8", ">i2", "|u1", "<f4"])?;
        let mut data = Vec::new();
        for _ in 0..len {
            data.extend(&generate_number(&mut input)?.to_le_bytes()[..descr[2..].parse().unwrap()]);
        }
        if name == "format" {
            data = input.choose(&["csr", "csc", "coo", "bsr"])?.as_bytes().to_vec();
        }
        let row_count = if name == "coords" { input.int_in_range(1..=3)? } else { 0 };
        let shape = len
            .checked_div(row_count)
            .map_or(format!("{len},"), |nnz| format!("{row_count}, {nnz}"));
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}");
        zip.start_file(format!("{name}.npy"), options).unwrap();
        zip.write_all(&encode_npy(header.as_bytes(), &data)).unwrap();
    }
    let mut file = zip.finish().unwrap().into_inner();
    while input.len() >= 3 {
        let position = usize::from(input.arbitrary::<u16>()?) % file.len();
        file[position] = input.arbitrary()?;
    }
    if read(&file).is_some() {
        read_graph();
    }
    Ok(())
}
