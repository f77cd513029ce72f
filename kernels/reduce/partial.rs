//! Mergeable partial results, for chunked or distributed reductions.

#![forbid(unsafe_code)]

use std::marker::PhantomData;

use kernels_spec::{Absent, Reduction};

use super::config::Config;
use super::cpu::loops::count_to_f64;
use super::cpu::{AccumulatorOps, reduce_to_accumulators};
use super::fallible::{try_collect, try_filled};
use super::matrix::MatrixOutputs;
use super::plan::Plan;
use crate::backend::Execution;
use crate::tensor::strided::PerAxis;
use crate::{DataType, Error, Options, Result, Tensor, View};

/// The version tag that starts the serialized form.
const FORMAT: &str = "kernels-partial=2";
/// The tag of the first release. Its accumulators have no exponent, and a variance's mean has no
/// low part.
const FIRST_FORMAT: &str = "kernels=0.1.0";
/// The byte offset of the mean's low part in a variance accumulator, after the count and the high
/// part.
const LOW_MEAN_OFFSET: usize = 16;

/// The state of a reduction before its epilogue, which can be merged with that of more data.
///
/// ```
/// use kernels::reduce;
///
/// let mut variance = reduce::var(&[1.0, 2.0]).run_partial()?;
/// let message = reduce::var(&[3.0, 6.0]).run_partial()?.to_bytes();
/// variance.merge_bytes(&message)?;
/// assert_eq!(*variance.finish()?, [3.5]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[derive(Clone)]
pub struct Partial<O> {
    raw: RawPartial,
    out: PhantomData<O>,
}

#[derive(Clone)]
struct RawPartial {
    config: Config,
    options: Options,
    shape: PerAxis,
    /// The elements reduced into each output so far, stored or not.
    reduction_len: u128,
    /// For each output, how many of those elements were not skipped as absent.
    counts: Vec<f64>,
    /// The generic path's accumulators, each followed by an exponent if the reducer has a scaled
    /// form. They have no padding and no invalid bit patterns.
    accumulators: Tensor<u8>,
}

impl<O: DataType> Partial<O> {
    pub(super) fn new(execution: &Execution<'_, '_, Plan>, options: Options) -> Result<Self> {
        Ok(Self { raw: RawPartial::new(execution, options)?, out: PhantomData })
    }

    /// Merges `later`, the partial result of the same call on the next elements of the reduced
    /// axes.
    pub fn merge(&mut self, later: &Self) -> Result<()> {
        self.merge_bytes(&later.to_bytes())
    }

    /// Serializes it for [`merge_bytes`](Self::merge_bytes) in this or a later version of the
    /// library.
    pub fn to_bytes(&self) -> Vec<u8> {
        let RawPartial { reduction_len, counts, accumulators, .. } = &self.raw;
        let mut bytes = self.raw.format_header(FORMAT).into_bytes();
        bytes.extend(reduction_len.to_le_bytes());
        bytes.extend(counts.iter().flat_map(|count| count.to_le_bytes()));
        bytes.extend_from_slice(accumulators);
        bytes
    }

    /// As [`merge`](Self::merge), from bytes. To start from nothing, reduce an empty chunk.
    pub fn merge_bytes(&mut self, later: &[u8]) -> Result<()> {
        let later = self.raw.deserialize_compatible(later)?;
        self.raw.merge(later)
    }

    /// The result of all the data so far.
    pub fn finish(&self) -> Result<Tensor<O>> {
        let RawPartial { config, options, shape, reduction_len, counts, accumulators } = &self.raw;
        if !counts.is_empty() {
            config.check_reduction_len(*reduction_len, shape)?;
        }
        let shape: PerAxis =
            shape.iter().copied().chain((config.values_per_output() > 1).then_some(2)).collect();
        AccumulatorOps::new(config, *options)?.finish(accumulators, counts, &shape)?.downcast()
    }
}

impl RawPartial {
    fn new(execution: &Execution<'_, '_, Plan>, options: Options) -> Result<Self> {
        let (plan, input) = (execution.plan(), &execution.inputs()[0]);
        let Plan { config, reduction_len, .. } = *plan;
        let accumulator_size = AccumulatorOps::new(&config, options)?.accumulator_size();
        let accumulators =
            insert_zeros(reduce_to_accumulators(execution)?, accumulator_size, None)?;
        let mut counts = try_filled(plan.result_len(), count_to_f64(reduction_len))?;
        if let (Some(pattern), Absent::Skip) = (input.pattern(), config.absent) {
            let outputs = MatrixOutputs::from_reduced_mask(pattern, &plan.reduced_mask)?;
            let mut nnz = try_filled(outputs.listed_count, 0.0)?;
            outputs.get_nnz_counts()?.read(0, &mut nnz, count_to_f64);
            counts.fill(0.0);
            nnz.into_iter()
                .enumerate()
                .for_each(|(output_index, count)| counts[outputs.id(output_index)] = count);
        }
        let shape = plan.out_shape.clone();
        Ok(Self { config, options, shape, reduction_len, counts, accumulators })
    }

    /// The header line, which lists everything that two partial results must share to be merged.
    fn format_header(&self, format: &str) -> String {
        let Config { reduce, compute, nan, absent, .. } = self.config;
        let (reducer, shape) = (reduce.name(), &self.shape);
        let order = if cfg!(target_endian = "little") { "little" } else { "big" };
        format!(
            "{format} endian={order} reducer={reducer} compute={compute} nan={nan} absent={absent} shape={shape:?}\n"
        )
    }

    /// Checks the header of `bytes` and returns the body.
    fn check_header<'b>(&self, bytes: &'b [u8], format: &str) -> Result<&'b [u8]> {
        let header = self.format_header(format);
        bytes.strip_prefix(header.as_bytes()).ok_or_else(|| {
            let line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let found = line[..line.len().min(200)].escape_ascii();
            Error::invalid(
                "later",
                format!("a partial result of `{}`", header.trim_end()),
                format!("`{found}`"),
            )
        })
    }

    fn deserialize_compatible(&self, bytes: &[u8]) -> Result<Self> {
        let (config, output_count) = (&self.config, self.counts.len());
        let is_first_format = bytes.starts_with(FIRST_FORMAT.as_bytes());
        let body = self.check_header(bytes, if is_first_format { FIRST_FORMAT } else { FORMAT })?;

        let accumulator_size = self.accumulators.shape()[1];
        let lacks_exponent = is_first_format && AccumulatorOps::has_exponent(config);
        let lacks_low_mean = is_first_format
            && matches!(config.reduce.reduction(), Some(Reduction::Var | Reduction::Stddev));
        let stored_size =
            accumulator_size - 8 * (usize::from(lacks_exponent) + usize::from(lacks_low_mean));
        let expected = bytes.len() - body.len() + 16 + output_count * (8 + stored_size);
        Error::check_length("later", expected, bytes.len())?;

        let (reduction_len, body) = body.split_first_chunk().expect("the length was checked");
        let (counts, accumulators) = body.split_at(8 * output_count);
        let mut accumulators =
            Tensor::from_view(View::new(accumulators, &[output_count, stored_size])?)?;
        if lacks_low_mean {
            accumulators = insert_zeros(accumulators, stored_size + 8, Some(LOW_MEAN_OFFSET))?;
        }
        Ok(Self {
            config: *config,
            options: self.options,
            shape: self.shape.clone(),
            reduction_len: u128::from_le_bytes(*reduction_len),
            counts: try_collect(counts.as_chunks().0.iter().copied().map(f64::from_le_bytes))?,
            accumulators: insert_zeros(accumulators, accumulator_size, None)?,
        })
    }

    fn merge(&mut self, later: Self) -> Result<()> {
        let reduction_len = self.reduction_len.saturating_add(later.reduction_len);
        self.config.check_reduction_len(reduction_len.max(1), &self.shape)?;
        let index_offset = self.reduction_len as u64;
        AccumulatorOps::new(&self.config, self.options)?.merge(
            &mut self.accumulators,
            later.accumulators,
            index_offset,
        )?;
        self.counts
            .iter_mut()
            .zip(later.counts)
            .for_each(|(count, later_count)| *count += later_count);
        self.reduction_len = reduction_len;
        Ok(())
    }
}

/// Widens each row of `accumulators` to `size` bytes, inserting zeros at `offset` or else at its
/// end.
fn insert_zeros(
    accumulators: Tensor<u8>,
    size: usize,
    offset: Option<usize>,
) -> Result<Tensor<u8>> {
    let [output_count, old_size] = [accumulators.shape()[0], accumulators.shape()[1]];
    if old_size == size {
        return Ok(accumulators);
    }
    let mut widened = Tensor::zeros(&[output_count, size])?;
    for (row, old_row) in widened.chunks_exact_mut(size).zip(accumulators.chunks_exact(old_size)) {
        let (head, tail) = old_row.split_at(offset.unwrap_or(old_size));
        row[..head.len()].copy_from_slice(head);
        row[size - tail.len()..].copy_from_slice(tail);
    }
    Ok(widened)
}
