//! Fuzz targets for libFuzzer. `FUZZ_TARGET` names the one to run.

#![no_main]

mod constructors;
#[path = "../../kernels-spec/tests/specs/formula_properties.rs"]
mod formula_properties;
#[allow(unused, reason = "only the readers are fuzzed")]
#[path = "../../kernels-cli/src/files/mod.rs"]
mod files;
#[path = "../../kernels-cli/src/parallel.rs"]
mod parallel;
mod readers;
mod specs;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};

type Target = fn(Unstructured) -> Result<()>;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    // Coverage from other threads would not be reproducible.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread();
    pool.build_global().unwrap();
    match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
        "spec" => specs::spec,
        "formula" => specs::formula,
        "key" => specs::key,
        "number" => readers::number,
        "matrix_market" | "edge_list" => readers::text,
        "npy" => readers::npy,
        "npz" => readers::npz,
        "graph" => constructors::graph,
        "segments" => constructors::segments,
        "matrix" => constructors::matrix,
        "view" => constructors::view,
        other => panic!("there is no FUZZ_TARGET {other:?}"),
    }
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // An error only means that the input is exhausted.
    let _ = TARGET(Unstructured::new(bytes));
});

/// Replaces `-malloc_limit_mb`, which needs a sanitizer and therefore a nightly compiler.
struct CappedAllocator;

#[global_allocator]
static ALLOCATOR: CappedAllocator = CappedAllocator;

// SAFETY: every call either forwards to `System` or aborts the process.
unsafe impl GlobalAlloc for CappedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > 128 << 20 {
            std::alloc::handle_alloc_error(layout);
        }
        // SAFETY: `GlobalAlloc::alloc` requires the caller to pass a `layout` of nonzero size.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller got `pointer` from `alloc`, and so from `System`, with this `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
