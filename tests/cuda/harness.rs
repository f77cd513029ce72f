//! Runs one test body on the emulator and on a GPU, and compiles kernels with NVRTC alone.

#![allow(dead_code, reason = "a build without some family leaves some unused")]

use std::collections::HashSet;
use std::sync::LazyLock;

use kernels::cuda::{self, Compiler, Device, Source, Stream};
use kernels::registry::Key;
use rayon::prelude::*;

use crate::emulator::{self, Emulator};

/// The target architecture when there is no GPU to query.
pub const ARCHITECTURE: u32 = 90;

/// Defines the tests `emulated` and `gpu` (ignored by default) for each function.
macro_rules! on_each_device {
    ($($(#[$attribute:meta])* fn $name:ident($stream:ident: $type:ty) $body:block)*) => {$(
        $(#[$attribute])*
        fn $name($stream: $type) $body

        mod $name {
            #[test]
            fn emulated() {
                super::$name(&$crate::harness::emulator(0));
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                let stream = $crate::harness::gpu();
                super::$name(&stream);
                stream.synchronize().unwrap();
            }
        }
    )*};
}

/// A new stream on emulated device 0 or 1.
pub fn emulator(ordinal: usize) -> Stream {
    static DEVICES: LazyLock<[Device; 2]> = LazyLock::new(|| {
        [0, 1].map(|ordinal| Device::with_backend(Box::new(Emulator { ordinal })))
    });
    Stream::on(&DEVICES[ordinal]).unwrap()
}

/// A new stream on GPU 0. Panics if there is none, so that a GPU test cannot pass without one.
pub fn gpu() -> Stream {
    Stream::new(0).unwrap_or_else(|error| panic!("{error}"))
}

pub fn is_emulated(stream: &Stream) -> bool {
    stream.device().name() == emulator::NAME
}

/// The step between the cases to run. The emulator compiles each kernel with the C++ compiler, so
/// it uses `emulator_stride` unless `KERNELS_EMULATE_ALL` is set.
pub fn get_case_stride(stream: &Stream, emulator_stride: usize) -> usize {
    if is_emulated(stream) && std::env::var_os("KERNELS_EMULATE_ALL").is_none() {
        emulator_stride
    } else {
        1
    }
}

pub fn compile_tuples(keys: impl IntoIterator<Item = Key>) {
    let sources = |key| cuda::sources(key).unwrap_or_else(|error| panic!("{key}: {error}"));
    compile_sources(keys.into_iter().flat_map(sources));
}

/// Compiles each distinct source to a cubin, with no cache.
pub fn compile_sources(sources: impl IntoIterator<Item = Source>) {
    let compiler = Compiler::new(ARCHITECTURE).unwrap_or_else(|error| panic!("{error}"));
    let compiler = compiler.with_cache(None);
    let sources: HashSet<Source> = sources.into_iter().collect();
    assert!(!sources.is_empty(), "there is nothing to compile");
    sources.par_iter().for_each(|source| {
        let compiled = compiler.compile(source);
        let image = compiled.unwrap_or_else(|error| panic!("{}\n{error}", source.body())).image;
        let name = source.name().as_bytes();
        assert!(image.starts_with(b"\x7fELF"), "{} is not a cubin", source.name());
        assert!(
            image.windows(name.len()).any(|window| window == name),
            "no symbol {}",
            source.name()
        );
    });
    println!("NVRTC compiled {} kernels", sources.len());
}
