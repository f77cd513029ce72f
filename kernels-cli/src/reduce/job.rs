//! A reduction or a scan with its data loaded, on any device.

use std::any::Any;

use anyhow::{Context, Result, bail};
use kernels::cuda::Stream;
use kernels::reduce::{Call, Format, Input, Scan, SparseTensor};
use kernels::{Dyn, Explanation, Options, Tensor};

use super::data::Data;
use super::request::Request;
use crate::execute::{ExtraBenchmark, InputReport, Job, Output, TimedProcessor};

/// A sparse input gets a sparse result, even without `--sparse`, if the output count exceeds both
/// this and its nnz. Otherwise a tiny file that declares a huge shape would exhaust memory.
const MAX_DENSE_OUTPUTS: usize = 1 << 27;

enum Results<P: TimedProcessor> {
    Dense(P::Tensor<Dyn>),
    Sparse(SparseTensor<Dyn, P>),
}

pub struct ReduceJob<P: TimedProcessor> {
    processor: P,
    data: Data,
    /// The elements of a dense input, or the stored values of a matrix.
    values: P::Tensor<Dyn>,
    request: Request,
    /// The results of the last run, until `fetch` moves them to `outputs`.
    results: Option<Results<P>>,
    outputs: Vec<(&'static str, Tensor<Dyn>)>,
}

impl<P: TimedProcessor> ReduceJob<P> {
    pub fn new(processor: P, data: Data, values: Tensor<Dyn>, request: Request) -> Result<Self> {
        let values = processor.upload(values)?;
        let mut job = Self { processor, data, values, request, results: None, outputs: Vec::new() };
        if !job.request.is_scan && matches!(job.data.format, Format::Sparse | Format::Hypersparse) {
            let shape = job.build_reduction(Options::default())?.shape()?;
            job.request.is_sparse |=
                shape.iter().any(|&len| len > MAX_DENSE_OUTPUTS.max(job.data.entry_count));
        }
        Ok(job)
    }

    fn build_input(&self) -> Result<Input<'_, Dyn, P>> {
        Ok(match &self.data.pattern {
            Some(pattern) => Input::matrix(pattern, P::view(&self.values))?,
            None => Input::dense(P::view(&self.values)),
        })
    }

    fn build_reduction(&self, options: Options) -> Result<Call<'_, Dyn, P>> {
        Ok(self.request.build_reduction(&self.processor, self.build_input()?, options))
    }

    fn build_scan(&self, options: Options) -> Result<Scan<'_, Dyn, P>> {
        self.request.build_scan(&self.processor, self.build_input()?, options)
    }

    /// Copies a dense input into a new array, with its axes reversed if `transposes` is set.
    fn copy_input(&self, transposes: bool) -> Result<()> {
        let on_host = (&self.values as &dyn Any).downcast_ref::<Tensor<Dyn>>();
        let (Some(tensor), None) = (on_host, &self.data.pattern) else {
            bail!("--copies needs a dense input")
        };
        let view = if transposes { tensor.view().transposed() } else { tensor.view() };
        std::hint::black_box(Tensor::from_view(view)?);
        Ok(())
    }
}

impl<P: TimedProcessor> Job for ReduceJob<P> {
    fn explain(&self, options: Options) -> Result<Explanation> {
        Ok(match self.request.is_scan {
            true => self.build_scan(options)?.explain()?,
            false => self.build_reduction(options)?.explain()?,
        })
    }

    fn run(&mut self, options: Options) -> Result<()> {
        self.results = None;
        self.outputs.clear();
        self.results = Some(if self.request.is_scan {
            Results::Dense(self.build_scan(options)?.run()?)
        } else if self.request.is_sparse {
            Results::Sparse(self.build_reduction(options)?.run_sparse_tensor()?)
        } else {
            Results::Dense(self.build_reduction(options)?.run()?)
        });
        Ok(())
    }

    fn rerun(&mut self, options: Options) -> Result<()> {
        let Some(Results::Dense(mut out)) = self.results.take() else { return self.run(options) };
        match self.request.is_scan {
            true => self.build_scan(options)?.run_into(P::view_mut(&mut out))?,
            false => self.build_reduction(options)?.run_into(P::view_mut(&mut out))?,
        }
        self.results = Some(Results::Dense(out));
        Ok(())
    }

    fn stream(&self) -> Option<&Stream> {
        self.processor.stream()
    }

    fn fetch(&mut self) -> Result<()> {
        let Request { is_scan, keeps_dims, .. } = self.request;
        let out = match self.results.take().context("`fetch` was called before `run`")? {
            Results::Sparse(sparse) => {
                let indices = sparse.indices();
                let indices = Tensor::from_fn(&[indices.len()], |entry| indices[entry] as u64)?;
                self.outputs.push(("indices", indices.into_dyn()));
                P::download(sparse.into_values())?
            }
            Results::Dense(out) => match (&self.data.flattening, P::download(out)?) {
                (Some(flattening), out) if is_scan => flattening.unflatten_scan(out)?,
                (Some(flattening), out) => flattening.unflatten_reduction(out, keeps_dims)?,
                (None, out) => out,
            },
        };
        self.outputs.push(("out", out));
        Ok(())
    }

    fn outputs(&self) -> Vec<(&'static str, &dyn Output)> {
        self.outputs.iter().map(|(name, output)| (*name, output as &dyn Output)).collect()
    }

    fn describe_inputs(&self) -> InputReport {
        self.data.describe()
    }

    /// Only a reduction to a vector may need the indices.
    fn input_bytes(&self) -> usize {
        let is_to_vector = self.request.axes.as_ref().is_some_and(|axes| axes.len() == 1);
        self.data.value_bytes + if is_to_vector { self.data.index_bytes } else { 0 }
    }

    fn extra_benchmarks(&self) -> Vec<ExtraBenchmark<'_>> {
        let copies = [("plain copy", false), ("transposing copy", true)];
        let extra = |(name, transposes)| -> ExtraBenchmark<'_> {
            (name, Box::new(move |_| self.copy_input(transposes)))
        };
        copies.into_iter().filter(|_| self.request.times_copies).map(extra).collect()
    }
}
