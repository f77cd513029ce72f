//! A kernel's source, built by the host's C++ compiler and loaded as a library.

use std::collections::BTreeMap;
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs, slice};

use kernels::cuda::Grid;

use super::block::{Block, KernelFn};
use super::memory;

const MAX_SHARED_BYTES: usize = 48 << 10;

#[rustfmt::skip]
const COMPILER_OPTIONS: &[&str] = &[
    "-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-pipe",
    "-Wno-unknown-pragmas", "-Wno-attributes", "-Wno-psabi", "-Werror=return-type",
    "-fsanitize=alignment,bounds,shift-exponent,integer-divide-by-zero,signed-integer-overflow",
    "-fno-sanitize-recover=all", "-fPIC", "-fvisibility=hidden",
];

#[repr(C)]
struct Entry {
    run: KernelFn,
    argument_bytes: usize,
    max_threads: usize,
    /// The start and end addresses of its static shared memory.
    shared: [usize; 2],
}

pub struct Kernel {
    path: PathBuf,
    name: String,
    entry: &'static Entry,
    /// Locked for a launch, since its shared memory is static.
    launch_lock: Mutex<()>,
}

type BuildResult = Result<&'static Kernel, String>;

impl Kernel {
    /// Builds and loads each distinct source once, for all devices and variants.
    pub fn build(name: &str, source: &str) -> BuildResult {
        static CACHE: Mutex<BTreeMap<u64, Arc<OnceLock<BuildResult>>>> =
            Mutex::new(BTreeMap::new());
        let text = format!("{}{source}", include_str!("device.h"));
        let mut hasher = DefaultHasher::new();
        (&text, COMPILER_OPTIONS).hash(&mut hasher);
        let hash = hasher.finish();

        let built = CACHE.lock().unwrap().entry(hash).or_default().clone();
        let load = || Self::load(name, &text, hash).map_err(|error| error.to_string());
        built.get_or_init(load).clone()
    }

    fn load(name: &str, text: &str, hash: u64) -> Result<&'static Self, Box<dyn Error>> {
        // Cargo sets `CARGO_TARGET_TMPDIR` for tests, but not for the mock driver.
        let root = option_env!("CARGO_TARGET_TMPDIR").map(PathBuf::from);
        let root = root.or_else(|| env::var_os("KERNELS_MOCK_DRIVER").map(PathBuf::from));
        let directory = root.ok_or("KERNELS_MOCK_DRIVER is not set")?.join("emulator");
        let path = directory.join(format!("{name}-{hash:016x}.cpp"));
        let library = path.with_extension("so");
        if !library.exists() {
            fs::create_dir_all(&directory)?;
            // Another process may be building the same one.
            let scratch = tempfile::tempdir_in(&directory)?;
            let [source, object, linked] =
                ["cpp", "o", "so"].map(|extension| scratch.path().join(extension));
            fs::write(&source, text)?;
            fs::rename(&source, &path)?;
            run(create_compiler_command()
                .args(COMPILER_OPTIONS)
                .arg("-c")
                .arg(&path)
                .arg("-o")
                .arg(&object))?;
            let link_options = ["-shared", "-nostdlib", "-lgcc", "-o"];
            run(create_compiler_command()
                .arg(&object)
                .args(link_options)
                .arg(&linked)
                .args(["-lm", "-lc"]))?;
            fs::rename(&linked, &library)?;
        }
        // SAFETY: the library was built from device.h, which defines `kernel_entry` as an `Entry`
        // pointer. It is leaked, so the reference stays valid.
        let entry = unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(&library)?));
            *library.get::<&'static Entry>(b"kernel_entry\0")?
        };
        Ok(Box::leak(Box::new(Self {
            path,
            name: name.into(),
            entry,
            launch_lock: Mutex::default(),
        })))
    }

    pub fn argument_bytes(&self) -> usize {
        self.entry.argument_bytes
    }

    /// # Safety
    /// `arguments` must hold the kernel's argument struct, and every address in it must be valid
    /// for the kernel's accesses.
    pub unsafe fn launch(&self, grid: Grid, arguments: *const [u8]) -> Result<(), String> {
        let format_error =
            |fault: String| format!("{}: {fault} ({})", self.name, self.path.display());
        let entry = self.entry;
        let shared_bytes = entry.shared[1] - entry.shared[0];
        if arguments.len() != self.argument_bytes() {
            let (actual, expected) = (arguments.len(), entry.argument_bytes);
            return Err(format_error(format!(
                "expected {expected} bytes of arguments, got {actual}"
            )));
        }
        if !(1..=entry.max_threads).contains(&(grid.threads as usize)) {
            return Err(format_error(format!(
                "block size {} is outside the launch bounds",
                grid.threads
            )));
        }
        if shared_bytes > MAX_SHARED_BYTES {
            return Err(format_error(format!("shared memory exceeds {MAX_SHARED_BYTES} bytes")));
        }

        let (block_count, grid_dim) = (grid.blocks, [grid.blocks as u32, 1, 1]);
        let _running = self.launch_lock.lock().unwrap();
        (0..block_count).try_for_each(|step| {
            // Odd blocks descending, then even blocks ascending, to expose dependence on block
            // order.
            let block_index = if step < block_count / 2 {
                (block_count / 2 - step) * 2 - 1
            } else {
                (step - block_count / 2) * 2
            };
            let block = Block {
                index: [block_index as u32, 0, 0],
                block_dim: [grid.threads, 1, 1],
                grid_dim,
            };
            // SAFETY: `_running` gives exclusive access to the shared memory, and `launch` requires
            // `arguments` to be valid for this kernel.
            unsafe {
                memory::poison(slice::from_raw_parts_mut(entry.shared[0] as *mut u8, shared_bytes));
                block.run(entry.run, arguments.cast(), block_index % 2 == 1)
            }
            .map_err(|fault| format_error(format!("block {block_index}, {fault}")))
        })
    }
}

fn create_compiler_command() -> Command {
    Command::new(env::var_os("CXX").unwrap_or("c++".into()))
}

fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| format!("cannot run a C++ compiler: {error}"))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}
