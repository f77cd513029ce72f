//! Times calls with the host clock, or with CUDA events on their stream.

use std::time::{Duration, Instant};

use anyhow::Result;
use kernels::Explanation;
use kernels::cuda::Stream;

use super::Job;
use crate::sort::argsort;

const MIN_SAMPLES: usize = 5;

pub enum Clock {
    Host,
    Device(Stream),
}

impl Clock {
    pub fn for_job(job: &dyn Job) -> Self {
        job.stream().cloned().map_or(Self::Host, Self::Device)
    }

    /// Describes the SIMD level and thread count, or the GPU.
    pub fn describe(&self, explanation: &Explanation) -> String {
        match self {
            Self::Host => {
                format!("{}, on up to {} threads", explanation.simd, rayon::current_num_threads())
            }
            Self::Device(stream) => format!("{:?}, timed with its events", stream.device()),
        }
    }

    /// `None` on the host.
    pub fn gpu_name(&self) -> Option<&str> {
        match self {
            Self::Host => None,
            Self::Device(stream) => Some(stream.device().name()),
        }
    }

    pub fn time(&self, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
        let Self::Device(stream) = self else {
            let started = Instant::now();
            return work().map(|()| started.elapsed());
        };
        let mut result = Ok(());
        let time = stream.time(|| result = work());
        result.and(Ok(time?))
    }

    pub fn measure_median(
        &self,
        budget: Duration,
        mut work: impl FnMut() -> Result<()>,
    ) -> Result<Duration> {
        // Calls shorter than this are timed in batches, to amortize the timer overhead.
        let min_sample_time =
            Duration::from_micros(if self.gpu_name().is_some() { 1000 } else { 20 });
        let started = Instant::now();
        let (mut batch_size, mut samples) = (1, Vec::<Duration>::new());
        while samples.len() < MIN_SAMPLES || started.elapsed() < budget {
            match self.time(|| (0..batch_size).try_for_each(|_| work()))? {
                // The batch size is capped because a call on empty input launches no kernel.
                time if time < min_sample_time && batch_size < 1 << 20 => batch_size *= 2,
                time => samples.push(time / batch_size),
            }
        }
        let order = argsort(samples.len(), &|index| samples[index].as_nanos() as u64);
        Ok(samples[order[samples.len() / 2]])
    }
}
