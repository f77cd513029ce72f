//! `kernels run` and `kernels bench`, for any family's job.

mod arrays;
mod bench;
mod ceiling;
mod clock;
mod inputs;
mod memory;
mod run;
mod save;
mod statistics;
mod summary;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use indicatif::ProgressBar;
use kernels::cuda::Stream;
use kernels::{Explanation, Host, Options, Processor, SimdLevel};
use kernels_spec::{Device, Field};

pub use self::arrays::{Output, convert_file_array, generate_tensor, random_tensor};
pub use self::bench::bench;
pub use self::inputs::InputReport;
pub use self::run::run;
use self::save::{SavedFiles, check_extension, save_outputs};
use crate::fields::FieldArgs;

/// A call with its data loaded.
pub trait Job {
    fn explain(&self, options: Options) -> Result<Explanation>;

    /// Runs the call into newly allocated output buffers, and stores them.
    fn run(&mut self, options: Options) -> Result<()>;

    /// Runs the call into the buffers that [`run`](Self::run) allocated.
    fn rerun(&mut self, options: Options) -> Result<()>;

    /// The CUDA stream, if the job runs on a GPU.
    fn stream(&self) -> Option<&Stream> {
        None
    }

    /// Downloads and reshapes the results of the last run, for [`outputs`](Self::outputs).
    fn fetch(&mut self) -> Result<()> {
        Ok(())
    }

    /// The named results of the last run.
    fn outputs(&self) -> Vec<(&'static str, &dyn Output)>;

    fn describe_inputs(&self) -> InputReport;

    /// The size of the inputs, which any implementation has to read once.
    fn input_bytes(&self) -> usize;

    /// Additional named operations that `bench` times.
    fn extra_benchmarks(&self) -> Vec<ExtraBenchmark<'_>> {
        Vec::new()
    }
}

/// A processor, with the stream that times its calls if it has one.
pub trait TimedProcessor: Processor {
    fn stream(&self) -> Option<&Stream> {
        None
    }
}

impl TimedProcessor for Host {}

impl TimedProcessor for Stream {
    fn stream(&self) -> Option<&Stream> {
        Some(self)
    }
}

/// Creates a job on the device that `fields` selects. A missing GPU is reported before any file is
/// read.
pub fn load<'a>(
    fields: &FieldArgs,
    settings: &'a Settings,
    create_job: impl FnOnce() -> Result<Box<dyn Job>>,
) -> Result<(Box<dyn Job>, &'a Settings)> {
    settings.init_thread_pool()?;
    let is_cuda =
        fields.filter().is_ok_and(|filter| filter.codes(Field::Device) == [Device::Cuda.code()]);
    if is_cuda {
        kernels::cuda::Device::new(0)?;
    }
    let job = create_job()?;
    ensure!(!is_cuda || job.stream().is_some(), "this call has no CUDA implementation");
    Ok((job, settings))
}

/// The stream of a job with `device=cuda`. `CUDA_VISIBLE_DEVICES` chooses the GPU.
pub fn create_stream() -> Result<Stream> {
    Ok(Stream::new(0)?)
}

pub type ExtraBenchmark<'a> = (&'static str, Box<dyn Fn(Options) -> Result<()> + 'a>);

/// The `run` and `bench` flags that all families share.
#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct Settings {
    /// Write the result here, or with - to standard output. Several results go to NAME.RESULT.npy
    #[arg(long, value_name = "NAME.npy", value_parser = PathBufValueParser::new().try_map(check_extension))]
    out: Option<PathBuf>,
    /// Force a dispatch path
    #[arg(long, value_parser = ["specialized", "generic"])]
    path: Option<String>,
    /// Force an instruction set: avx512, avx2, neon or baseline
    #[arg(long)]
    simd: Option<SimdLevel>,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// The seed of generated data
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// How long `bench` spends on each measurement, in milliseconds
    #[arg(long, default_value_t = 300)]
    milliseconds: u32,
}

impl Settings {
    fn options(&self) -> Options {
        let path = |name| {
            if name == "generic" { kernels::Path::Generic } else { kernels::Path::Specialized }
        };
        Options { path: self.path.as_deref().map(path), simd: self.simd, serial: false }
    }

    /// Sizes the global pool, so it must come before any parallel work.
    fn init_thread_pool(&self) -> Result<()> {
        let thread_count = self.threads.map_or(0, usize::from);
        Ok(rayon::ThreadPoolBuilder::new().num_threads(thread_count).build_global()?)
    }

    fn save(&self, outputs: &[(&str, &dyn Output)]) -> Result<SavedFiles> {
        self.out
            .as_ref()
            .map_or_else(|| Ok(SavedFiles::default()), |out| save_outputs(out, outputs))
    }
}

/// A spinner that shows only on a terminal, and clears itself.
fn start_spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner()
        .with_message(message)
        .with_finish(indicatif::ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(120));
    }
    spinner
}
