//! Compiles source to a loadable image with NVRTC, through the on-disk cache.

use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

use super::cache::{self, CacheEntry};
use super::nvrtc::Nvrtc;
use super::source::Source;
use crate::{Error, Result};

/// Compiles kernels for one architecture. It needs NVRTC, but no GPU and no driver.
#[derive(Clone, Debug)]
pub struct Compiler {
    version: (i32, i32),
    architecture: u32,
    /// Whether the GPU is newer than NVRTC, so that the driver must JIT-compile PTX.
    emits_ptx: bool,
    cache: Option<PathBuf>,
}

/// A compiled kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// A cubin, or NUL-terminated PTX.
    pub image: Vec<u8>,
    /// Whether it came from the cache.
    pub was_cached: bool,
    /// The error from writing the image to the cache, if any.
    pub cache_error: Option<String>,
}

impl Compiler {
    /// Targets compute capability `architecture` (90 for 9.0), with the user's cache.
    pub fn new(architecture: u32) -> Result<Self> {
        let nvrtc = Nvrtc::get()?;
        let (version, supported) = (nvrtc.get_version(), get_supported_architectures(nvrtc)?);
        let Some(&target) = supported.iter().filter(|&&candidate| candidate <= architecture).max()
        else {
            let (major, minor) = version;
            return Err(Error::Cuda(format!(
                "NVRTC {major}.{minor} cannot compile for architecture {architecture}, only for {supported:?}"
            )));
        };
        let compiler =
            Self { version, architecture: target, emits_ptx: target != architecture, cache: None };
        Ok(compiler.with_cache(cache::get_default_root().as_deref()))
    }

    /// Caches kernels in the `cuda` subdirectory of `root`. `None` disables the cache.
    #[must_use]
    pub fn with_cache(self, root: Option<&Path>) -> Self {
        Self { cache: root.map(|root| root.join("cuda")), ..self }
    }

    /// The cache directory.
    pub fn cache(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    /// NVRTC's major and minor version.
    pub fn version(&self) -> (i32, i32) {
        self.version
    }

    /// Reads a kernel from the cache, or on a miss compiles and caches it.
    pub fn compile(&self, source: &Source) -> Result<Compiled> {
        let (source_text, options) = (source.to_string(), self.build_options());
        let settings = format!("{:?} {options:?}", self.version);
        let entry = self
            .cache
            .clone()
            .map(|directory| CacheEntry::new(directory, &[&source_text, &settings]));
        if let Some(image) = entry.as_ref().and_then(CacheEntry::read) {
            return Ok(Compiled { image, was_cached: true, cache_error: None });
        }
        let image = Program::new(source.name(), &source_text)?.compile(&options, self.emits_ptx)?;
        let cache_error =
            entry.and_then(|entry| entry.write(&image).err()).map(|error| error.to_string());
        Ok(Compiled { image, was_cached: false, cache_error })
    }

    /// NVRTC's defaults preserve subnormals, and round division and square root correctly. FMA
    /// contraction is disabled, so only a formula's explicit `fma` is fused.
    fn build_options(&self) -> [String; 3] {
        let kind = if self.emits_ptx { "compute" } else { "sm" };
        [
            format!("--gpu-architecture={kind}_{}", self.architecture),
            "--fmad=false".to_owned(),
            "--std=c++17".to_owned(),
        ]
    }
}

fn get_supported_architectures(nvrtc: &Nvrtc) -> Result<Vec<u32>> {
    let mut count = 0;
    // SAFETY: `supported` has the `count` elements that NVRTC writes.
    unsafe {
        check_status((nvrtc.get_architecture_count)(&mut count))?;
        let mut supported = vec![0u32; count as usize];
        check_status((nvrtc.get_architectures)(supported.as_mut_ptr().cast()))?;
        Ok(supported)
    }
}

fn check_status(status: nvrtcResult) -> Result<()> {
    status.result().map_err(|_| Error::Cuda(format!("NVRTC failed with {status:?}")))
}

fn to_c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::Cuda(error.to_string()))
}

struct Program {
    nvrtc: &'static Nvrtc,
    handle: nvrtcProgram,
    name: &'static str,
    /// NVRTC may read it for as long as the program lives.
    _source_text: CString,
}

impl Program {
    fn new(name: &'static str, source_text: &str) -> Result<Self> {
        let (nvrtc, source_text) = (Nvrtc::get()?, to_c_string(source_text)?);
        let (mut handle, file_name) = (null_mut(), c"kernel.cu".as_ptr());
        // SAFETY: both strings are NUL-terminated and outlive the program, which has no headers.
        check_status(unsafe {
            (nvrtc.create_program)(&mut handle, source_text.as_ptr(), file_name, 0, null(), null())
        })?;
        Ok(Self { nvrtc, handle, name, _source_text: source_text })
    }

    fn compile(&self, options: &[String], emits_ptx: bool) -> Result<Vec<u8>> {
        let Self { nvrtc, handle, name, .. } = *self;
        let options: Vec<_> =
            options.iter().map(|text| to_c_string(text)).collect::<Result<_>>()?;
        let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        // SAFETY: `handle` is live, and `pointers` holds NUL-terminated strings.
        let status =
            unsafe { (nvrtc.compile_program)(handle, pointers.len() as i32, pointers.as_ptr()) };
        if status.result().is_err() {
            let log = self.read_output(nvrtc.get_log_size, nvrtc.get_log)?;
            let log = String::from_utf8_lossy(log.strip_suffix(&[0]).unwrap_or(&log));
            return Err(Error::Cuda(format!("cannot compile {name} ({status:?}):\n{log}")));
        }
        match emits_ptx {
            true => self.read_output(nvrtc.get_ptx_size, nvrtc.get_ptx),
            false => self.read_output(nvrtc.get_cubin_size, nvrtc.get_cubin),
        }
    }

    /// `get_size` and `get_bytes` must be NVRTC's two functions for one output.
    fn read_output(
        &self,
        get_size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get_bytes: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: `self.handle` is live, and `bytes` has the size that NVRTC reports.
        unsafe {
            check_status(get_size(self.handle, &mut size))?;
            let mut bytes = vec![0u8; size];
            check_status(get_bytes(self.handle, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: `self` owns the program, so it is destroyed only once.
        unsafe { (self.nvrtc.destroy_program)(&mut self.handle) };
    }
}
