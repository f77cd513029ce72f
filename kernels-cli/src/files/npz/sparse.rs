//! Reads what `scipy.sparse.save_npz` writes.

use std::iter::repeat_n;

use super::archive::Archive;
use super::ids::{check_ids, convert_to_ids};
use crate::files::error::{ParseError, bail, quote_bytes};
use crate::files::npy_header::MAX_AXES;
use crate::files::{Contents, CooArray, Entries, Ids, count_elements, npy};

pub(super) fn read(archive: &mut Archive) -> Result<Contents, ParseError> {
    let shape = archive.read_sizes("shape", MAX_AXES)?;
    archive.unread.remove("_is_array");
    let format = read_format(archive, &shape)?;
    archive.preload(match &format[..] {
        b"coo" if archive.has("coords") => &["coords", "data"],
        b"coo" => &["row", "col", "data"],
        b"csr" | b"csc" => &["indices", "data"],
        _ => &[],
    });
    let (names, coordinates): (&[&str], _) = match (&format[..], &shape[..]) {
        (b"coo", [_, _]) if !archive.has("coords") => {
            (&["row", "col"], vec![archive.read_ids("row")?, archive.read_ids("col")?])
        }
        (b"coo", _) => (&[], read_coords(archive, shape.len())?),
        (b"csr", [_]) => {
            let [_, indices] = read_compressed_ids(archive, 1)?;
            (&["indices"], vec![indices])
        }
        (b"csr", &[row_count, _]) => {
            (&["indptr", "indices"], read_compressed_ids(archive, row_count)?.into())
        }
        (b"csc", &[_, column_count]) => {
            let [columns, rows] = read_compressed_ids(archive, column_count)?;
            (&["indices", "indptr"], vec![rows, columns])
        }
        (b"csr" | b"csc", _) => {
            bail!("format {} cannot have shape {shape:?}", quote_bytes(&format))
        }
        _ => bail!("format {} is not supported; convert with .tocsr()", quote_bytes(&format)),
    };
    let values = archive.read_vector("data")?;
    let value_count = count_elements(&values);
    if value_count != coordinates[0].len() {
        bail!("data has {value_count} values for {} entries", coordinates[0].len());
    }
    let get_name = |axis| {
        names.get(axis).map_or_else(|| format!("coords[{axis}]"), |&name: &&str| name.into())
    };
    check_ids(&shape, &Vec::from_iter((0..shape.len()).map(get_name)), &coordinates)?;
    Ok(match <[Ids; 2]>::try_from(coordinates) {
        Ok(ids) => Contents::Matrix(Entries::new([shape[0], shape[1]], ids, Some(values))),
        Err(coordinates) => Contents::Coo(CooArray { shape, coordinates, values }),
    })
}

/// An archive from `numpy.savez` has no `format`, but its arrays imply one unless `indptr` fits
/// both axes.
fn read_format(archive: &mut Archive, shape: &[usize]) -> Result<Vec<u8>, ParseError> {
    let format = match *shape {
        _ if archive.has("format") => None,
        _ if archive.has("coords") || archive.has("row") => Some(b"coo"),
        [row_count, column_count] if archive.has("indptr") && row_count != column_count => {
            let is_csc = count_elements(&archive.read_vector("indptr")?) == column_count + 1;
            Some(if is_csc { b"csc" } else { b"csr" })
        }
        _ => None,
    };
    match format {
        Some(format) => Ok(format.to_vec()),
        None => archive.read_member("format", |source, _| npy::read_short_string(source)),
    }
}

/// Splits `coords`, of shape `[axis_count, nnz]`, into the ids along each axis.
fn read_coords(archive: &mut Archive, axis_count: usize) -> Result<Vec<Ids>, ParseError> {
    let coords = archive.read_array("coords")?;
    let nnz = match *coords.shape() {
        [row_count, nnz] if row_count == axis_count => nnz,
        _ => bail!("coords has shape {:?}; expected [{axis_count}, nnz]", coords.shape()),
    };
    let ids = convert_to_ids("coords", coords)?;
    Ok((0..axis_count).map(|axis| ids.copy_range(axis * nnz..(axis + 1) * nnz)).collect())
}

/// The ids along the compressed axis, then those along the other.
fn read_compressed_ids(archive: &mut Archive, extent: usize) -> Result<[Ids; 2], ParseError> {
    let offsets: Vec<i64> = archive.read_ids("indptr")?.iter().collect();
    let minor = archive.read_ids("indices")?;
    if offsets.len() != extent + 1 {
        bail!("indptr has {} values, but the shape needs {}", offsets.len(), extent + 1);
    }
    if offsets[0] != 0 || offsets[extent] != minor.len() as i64 || !offsets.is_sorted() {
        bail!("indptr must be non-decreasing from 0 to {}, the length of indices", minor.len());
    }
    let ranges = (0..).zip(offsets.array_windows());
    let major = ranges.flat_map(|(id, [start, end])| repeat_n(id, (end - start) as usize));
    Ok([major.collect(), minor])
}
