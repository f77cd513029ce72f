//! CUDA tuples in the registry, and their kernel sources.

use kernels_spec::{Device, Family, Field, Key};

use super::source::Source;
use crate::registry::{self, Dispatch, Options};
use crate::{Error, Result};

/// The registry kernel that every CUDA tuple expands to. The tuple's key determines its sources.
pub struct Kernel;

impl registry::Kernel for Kernel {
    fn loops(&self) -> Vec<String> {
        Vec::new()
    }

    fn loops_of(&self, key: Key) -> Vec<String> {
        let sources = sources(key).unwrap_or_default();
        let mut names: Vec<_> =
            sources.iter().map(|source| format!("cuda<{}>", source.name())).collect();
        names.sort();
        names.dedup();
        names
    }
}

/// A family's `inventory` entry, through which [`sources`] generates the family's kernels.
#[expect(missing_docs, reason = "`sources` documents the fields")]
pub struct Templates {
    pub family: Family,
    pub sources: fn(Key) -> Result<Vec<Source>>,
}

inventory::collect!(Templates);

/// The kernels that typical calls of tuple `key` launch, in a spec or not. This needs no GPU.
///
/// A call with an unusual width or layout may compile another variant of the same templates.
pub fn sources(key: Key) -> Result<Vec<Source>> {
    let mut families = inventory::iter::<Templates>.into_iter();
    match families.find(|templates| Some(templates.family) == key.family()) {
        Some(templates) => (templates.sources)(with_cuda_device(key)),
        None => Err(Error::invalid("tuple", "one of a family that is built for CUDA", key)),
    }
}

/// Resolves `key` with its device set to CUDA. The specialized and generic paths share kernels.
pub(crate) fn dispatch(key: Key, options: Options) -> Result<Dispatch<Kernel>> {
    Dispatch::new(with_cuda_device(key), options, |_| None)
}

fn with_cuda_device(key: Key) -> Key {
    key.with(Field::Device, Device::Cuda.code())
}
