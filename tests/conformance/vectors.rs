//! Loads a family's golden vectors and runs each on every path that supports it.

use std::path::PathBuf;

use kernels::{Element, Error, Options, Path, SimdLevel, Tensor};
use safetensors::SafeTensors;
use serde_json::Value;

/// Whether the build has all of the shipped specs, so that their coverage can be asserted.
pub const HAS_SHIPPED_SPECS: bool =
    cfg!(feature = "all-dtypes") && option_env!("KERNELS_SPECS").is_none();

pub struct Vectors {
    pub cases: Vec<Value>,
    /// Whether these are the checked-in vectors, whose counts are known.
    pub are_checked_in: bool,
    tensors: SafeTensors<'static>,
}

impl Vectors {
    /// Returns `None` if `KERNELS_VECTORS` is set and has no vectors for `family`.
    pub fn read(family: &str) -> Option<Self> {
        let override_directory = std::env::var_os("KERNELS_VECTORS").map(PathBuf::from);
        let directory = override_directory
            .clone()
            .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors").into());
        let get_path = |family: &str, extension| directory.join(family).with_extension(extension);
        let has_vectors = |family: &&str| get_path(family, "json").exists();
        if override_directory.is_some()
            && !has_vectors(&family)
            && kernels_spec::Family::NAMES.iter().any(has_vectors)
        {
            println!("{} has no {family} vectors", directory.display());
            return None;
        }
        let read = |extension| {
            std::fs::read(get_path(family, extension)).unwrap_or_else(|error| {
                panic!("{}: {error}", get_path(family, extension).display())
            })
        };
        let cases: Vec<Value> = serde_json::from_slice(&read("json")).unwrap();
        assert!(!cases.is_empty());
        Some(Self {
            cases,
            are_checked_in: override_directory.is_none(),
            tensors: SafeTensors::deserialize(read("safetensors").leak()).unwrap(),
        })
    }

    /// Returns tensor `name` of `case`, if present, with its bytes reinterpreted as `T`.
    pub fn tensor<T: Element>(&self, case: &Value, name: &str) -> Option<Tensor<T>> {
        let tensor = self.tensors.tensor(&format!("{}/{name}", get_str(case, "id"))).ok()?;
        let bytes = tensor.data();
        assert_eq!(
            bytes.len(),
            tensor.shape().iter().product::<usize>() * size_of::<T>(),
            "{name}"
        );
        assert!(T::DTYPE != kernels::DType::Bool || bytes.iter().all(|&byte| byte <= 1));
        // SAFETY: the assertions above check the byte length, and that each bool is 0 or 1. Every
        // bit pattern is valid for the other element types.
        Some(
            Tensor::from_fn(tensor.shape(), |index| unsafe {
                bytes.as_ptr().cast::<T>().add(index).read_unaligned()
            })
            .unwrap(),
        )
    }
}

/// Returns the string `field` of `case`, or "" if it is null or absent.
pub fn get_str<'a>(case: &'a Value, field: &str) -> &'a str {
    case[field].as_str().unwrap_or_default()
}

/// The number of vectors that ran on each path.
#[derive(Debug, Default, PartialEq)]
pub struct PathCounts {
    pub specialized: usize,
    pub generic: usize,
}

impl PathCounts {
    /// Runs `check` with each path forced at each SIMD level. Only the specialized path may return
    /// `NotSpecialized`.
    pub fn check(&mut self, case: &Value, check: impl Fn(Options) -> kernels::Result<()>) {
        for (path, count) in
            [(Path::Specialized, &mut self.specialized), (Path::Generic, &mut self.generic)]
        {
            let was_run = SimdLevel::available().map(|level| {
                match check(Options { path: Some(path), simd: Some(level), serial: false }) {
                    Ok(()) => true,
                    Err(Error::NotSpecialized { .. }) if path == Path::Specialized => false,
                    Err(error) => panic!("{} on the {path} path: {error}", case["id"]),
                }
            });
            *count += usize::from(was_run.reduce(|all, this| all & this).unwrap());
        }
    }
}
