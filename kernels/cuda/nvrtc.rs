//! Finds an NVRTC that suits the driver, and binds its functions.
//!
//! cudarc's bindings would load the newest one on the library path, whose output an older driver
//! rejects.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use libloading::Library;

use super::driver::get_driver_version;
use crate::{Error, Result};

const MIN_MAJOR_VERSION: i32 = 12;

macro_rules! declare_functions {
    ($($field:ident = $symbol:literal($($parameter:ty),*);)*) => {
        /// A loaded NVRTC. It is never unloaded.
        pub(super) struct Nvrtc {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> nvrtcResult,)*
            _library: Library,
        }

        impl Nvrtc {
            /// # Safety
            /// `library` must be NVRTC.
            unsafe fn bind(library: Library) -> Option<Self> {
                // SAFETY: each signature is that of `nvrtc.h`, and `self` keeps the library loaded.
                unsafe { Some(Self { $($field: *library.get($symbol).ok()?,)* _library: library }) }
            }
        }
    };
}

declare_functions! {
    version = "nvrtcVersion"(*mut c_int, *mut c_int);
    get_architecture_count = "nvrtcGetNumSupportedArchs"(*mut c_int);
    get_architectures = "nvrtcGetSupportedArchs"(*mut c_int);
    create_program = "nvrtcCreateProgram"(
        *mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char,
        *const *const c_char
    );
    compile_program = "nvrtcCompileProgram"(nvrtcProgram, c_int, *const *const c_char);
    destroy_program = "nvrtcDestroyProgram"(*mut nvrtcProgram);
    get_log_size = "nvrtcGetProgramLogSize"(nvrtcProgram, *mut usize);
    get_log = "nvrtcGetProgramLog"(nvrtcProgram, *mut c_char);
    get_ptx_size = "nvrtcGetPTXSize"(nvrtcProgram, *mut usize);
    get_ptx = "nvrtcGetPTX"(nvrtcProgram, *mut c_char);
    get_cubin_size = "nvrtcGetCUBINSize"(nvrtcProgram, *mut usize);
    get_cubin = "nvrtcGetCUBIN"(nvrtcProgram, *mut c_char);
}

impl Nvrtc {
    /// Returns the process's NVRTC, loading it on first use.
    pub fn get() -> Result<&'static Self> {
        static NVRTC: OnceLock<Nvrtc> = OnceLock::new();
        if let Some(nvrtc) = NVRTC.get() {
            return Ok(nvrtc);
        }
        let nvrtc = Self::load()?;
        Ok(NVRTC.get_or_init(|| nvrtc))
    }

    /// The major and minor version.
    pub fn get_version(&self) -> (i32, i32) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: `major` and `minor` are valid for writes, so the call cannot fail.
        unsafe { (self.version)(&mut major, &mut minor) };
        (major, minor)
    }

    /// Prefers one that is already in the process, such as PyTorch's, to those on the library path.
    fn load() -> Result<Self> {
        let max_major_version = get_driver_version().map_or(i32::MAX, |version| version / 1000);
        let names = cudarc::get_lib_name_candidates("nvrtc");
        // SAFETY: a library of one of these names is NVRTC, whose initializers have no preconditions.
        let on_path = names.iter().filter_map(|name| unsafe { Library::new(name) }.ok());
        let libraries = names.iter().filter_map(|name| find_loaded_library(name)).chain(on_path);
        let mut unsuitable_version = None;
        // SAFETY: each library has one of NVRTC's names.
        for nvrtc in libraries.filter_map(|library| unsafe { Self::bind(library) }) {
            let version = nvrtc.get_version();
            if (MIN_MAJOR_VERSION..=max_major_version).contains(&version.0) {
                return Ok(nvrtc);
            }
            unsuitable_version.get_or_insert(version);
        }
        Err(Error::Cuda(match unsuitable_version {
            None => {
                "the run-time compiler NVRTC (libnvrtc) was not found; install the CUDA toolkit \
                     or the Python package nvidia-cuda-nvrtc, and put its directory on the library \
                     path"
                    .to_owned()
            }
            Some((major @ ..MIN_MAJOR_VERSION, minor)) => {
                format!(
                    "NVRTC is version {major}.{minor}; {MIN_MAJOR_VERSION} or later is required"
                )
            }
            Some((major, minor)) => format!(
                "NVRTC is version {major}.{minor}, but the driver supports only CUDA \
                 {max_major_version}; install that version of NVRTC, or a newer driver"
            ),
        }))
    }
}

#[cfg(unix)]
fn find_loaded_library(name: &str) -> Option<Library> {
    let flags = libc::RTLD_NOLOAD | libc::RTLD_LAZY;
    // SAFETY: with `RTLD_NOLOAD`, no initializer runs.
    unsafe { libloading::os::unix::Library::open(Some(name), flags) }.ok().map(Library::from)
}

#[cfg(windows)]
fn find_loaded_library(name: &str) -> Option<Library> {
    libloading::os::windows::Library::open_already_loaded(name).ok().map(Library::from)
}
