//! Reads NumPy's `.npy` format.

use std::fs::File;
use std::io::Read;

use kernels::{Dyn, Tensor};

use super::bytes::create_from_bytes;
use super::error::{ParseError, bail};
use super::npy_header::Header;
use super::system;

/// What backs a reader. If its length is known, data is read directly into the tensor.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Stream,
    Bytes(usize),
    File(&'a File),
}

pub(super) fn read(source: &mut dyn Read, origin: Origin) -> Result<Tensor<Dyn>, ParseError> {
    let header = Header::read(source)?;
    let tensor = Body { header: &header, source, origin }.read()?;
    // Reaching the end is also what makes a decompressor verify its checksum.
    if source.read(&mut [0])? > 0 {
        bail!("there is more data than shape {:?} holds", header.shape);
    }
    Ok(if header.fortran_order { Tensor::from_view(tensor.view().transposed())? } else { tensor })
}

/// Reads an array that holds one short ASCII string, as bytes or as UTF-32.
pub(super) fn read_short_string(source: &mut dyn Read) -> Result<Vec<u8>, ParseError> {
    Header::read(source)?;
    let mut string = Vec::new();
    source.take(64).read_to_end(&mut string)?;
    string.retain(|&byte| byte != 0);
    Ok(string)
}

struct Body<'a> {
    header: &'a Header,
    source: &'a mut dyn Read,
    origin: Origin<'a>,
}

impl Body<'_> {
    /// Reads the elements in file order, so the axes are reversed if `fortran_order` is set.
    fn read(&mut self) -> Result<Tensor<Dyn>, ParseError> {
        let dtype = self.header.parse_dtype()?;
        let (shape, buffered) = self.check_length(dtype.size())?;
        let scalar_bytes = dtype.size() / if dtype.is_complex() { 2 } else { 1 };
        create_from_bytes(dtype, &shape, |bytes| self.fill(bytes, buffered, scalar_bytes))
    }

    /// Checks that the source is long enough, so that an invalid shape causes no allocation. A
    /// stream has no length, so its data is read and returned with the shape.
    fn check_length(&mut self, element_bytes: usize) -> Result<(Vec<usize>, Vec<u8>), ParseError> {
        let mut shape = self.header.shape.clone();
        if shape.iter().try_fold(element_bytes, |size, &len| size.checked_mul(len.max(1))).is_none()
        {
            bail!("shape {shape:?} is impossibly large");
        }
        let bytes = (element_bytes * shape.iter().product::<usize>()) as u64;
        let mut buffered = Vec::new();
        let available = match self.origin {
            Origin::File(file) => file.metadata()?.len(),
            Origin::Bytes(length) => length as u64,
            Origin::Stream => self.source.take(bytes).read_to_end(&mut buffered)? as u64,
        };
        if available < bytes {
            bail!("the file is truncated: too little data for shape {shape:?}");
        }
        if self.header.fortran_order {
            shape.reverse();
        }
        Ok((shape, buffered))
    }

    fn fill(
        &mut self,
        bytes: &mut [u8],
        buffered: Vec<u8>,
        scalar_bytes: usize,
    ) -> Result<(), ParseError> {
        match self.origin {
            Origin::File(file) => system::read_exact(file, bytes)?,
            Origin::Bytes(_) => self.source.read_exact(bytes)?,
            Origin::Stream => bytes.copy_from_slice(&buffered),
        }
        if self.header.descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' }) {
            bytes.chunks_exact_mut(scalar_bytes).for_each(<[u8]>::reverse);
        }
        Ok(())
    }
}
