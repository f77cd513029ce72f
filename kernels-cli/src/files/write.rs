//! Writes NumPy's `.npy` format.

use std::io::{self, Write};

use kernels::{Dyn, Tensor, bf16};

use super::npy_header::{Header, format_type_code};

/// NumPy has no bf16, so that is written as f32.
pub fn write_npy(writer: &mut dyn Write, tensor: &Tensor<Dyn>) -> io::Result<()> {
    let Some(type_code) = format_type_code(tensor.dtype()) else {
        let values = tensor.downcast_slice::<bf16>().map_err(io::Error::other)?;
        let widened = Tensor::from_fn(tensor.shape(), |index| values[index].to_f32());
        return write_npy(writer, &widened.map_err(io::Error::other)?.into_dyn());
    };
    let byte_order = match tensor.dtype().size() {
        1 => '|',
        _ if cfg!(target_endian = "little") => '<',
        _ => '>',
    };
    let descr = format!("{byte_order}{type_code}");
    let header = Header { descr, fortran_order: false, shape: tensor.shape().to_vec() };
    writer.write_all(&header.encode().map_err(|error| io::Error::other(error.cause))?)?;
    writer.write_all(tensor.as_bytes())
}
