//! Converts an archive's integer arrays to ids, and validates them.

use kernels::{DType, Dyn, Tensor};

use crate::files::error::{ParseError, bail};
use crate::files::{Ids, count_elements, for_each_block};

pub(super) fn convert_to_ids(name: &str, array: Tensor<Dyn>) -> Result<Ids, ParseError> {
    let (dtype, len) = (array.dtype(), count_elements(&array));
    let mut ids = match dtype {
        DType::I32 => return Ok(Ids::I32(array.downcast()?.into_vec())),
        DType::I64 => return Ok(Ids::I64(array.downcast()?.into_vec())),
        DType::U64 if array.downcast_slice::<u64>()?.iter().any(|&id| id > i64::MAX as u64) => {
            bail!("{name} holds a value above {}", i64::MAX)
        }
        DType::U64 => Ids::I64(Vec::new()),
        _ if dtype.is_signed() || dtype.is_unsigned() => Ids::default(),
        _ => bail!("{name} must hold integers, not {dtype}"),
    };
    ids.reserve(len)?;
    for_each_block(&array, 0..len, &mut |block| block.iter().for_each(|&id| ids.push(id)));
    Ok(ids)
}

/// Checks that the id arrays have one length and lie inside `shape`.
pub(super) fn check_ids(
    shape: &[usize],
    names: &[impl AsRef<str>],
    ids: &[Ids],
) -> Result<(), ParseError> {
    let (first_name, first_length) = (names[0].as_ref(), ids[0].len());
    for ((name, ids), &extent) in names.iter().map(AsRef::as_ref).zip(ids).zip(shape) {
        if ids.len() != first_length {
            bail!("{first_name} has {first_length} ids, but {name} has {}", ids.len());
        }
        if !ids.is_below(extent)
            && let Some(index) = ids.iter().position(|id| id < 0 || id as usize >= extent)
        {
            let id = ids.get(index);
            bail!("{name}[{index}] is {id}, but must be at least 0 and below {extent}");
        }
    }
    Ok(())
}
