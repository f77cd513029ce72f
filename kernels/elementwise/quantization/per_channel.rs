//! Scales and zero points for each channel or block.

#![forbid(unsafe_code)]

use super::params::QuantParams;
use crate::tensor::strided::{PerAxis, RawView};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChannelParams {
    /// `None` if one scale and zero point apply to the whole array. A negative axis counts from the last.
    axis: Option<isize>,
    /// `None` if each index on `axis` has one scale, whatever the other indices.
    block_size: Option<usize>,
    /// One of these two is empty: `params` if all scales share `zero_point`, which halves the bytes that
    /// loops read.
    params: Vec<QuantParams>,
    scales: Vec<f32>,
    zero_point: i32,
}

/// The map from the row-major index of an element to that of its block's parameters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks {
    /// The length of the axis that is split into blocks.
    pub axis_len: usize,
    pub block_size: usize,
    /// The product of the lengths of the later axes.
    pub inner_len: usize,
}

impl Blocks {
    /// The number of blocks on the axis.
    pub fn count(self) -> usize {
        self.axis_len.div_ceil(self.block_size)
    }
}

impl ChannelParams {
    /// `zero_points` must have one entry per scale, or a single shared entry.
    pub fn new(
        argument: &'static str,
        axis: Option<isize>,
        block_size: Option<usize>,
        scales: &[f32],
        zero_points: &[i32],
    ) -> Result<Box<Self>> {
        if zero_points.len() != 1 && zero_points.len() != scales.len() {
            let expected = format!("one zero point, or one for each of {} scales", scales.len());
            return Err(Error::invalid(argument, expected, zero_points.len()));
        }
        if block_size == Some(0) {
            return Err(Error::invalid(argument, "a block size of at least 1", 0));
        }
        let zero_point = zero_points.first().copied().unwrap_or_default();
        let mut this =
            Self { axis, block_size, params: Vec::new(), scales: Vec::new(), zero_point };
        if zero_points.iter().all(|&other| other == zero_point) {
            this.scales = try_collect(scales.iter().copied())?;
        } else {
            let pairs = scales.iter().zip(zero_points);
            this.params =
                try_collect(pairs.map(|(&scale, &zero_point)| QuantParams { scale, zero_point }))?;
        }
        Ok(Box::new(this))
    }

    pub fn iter(&self) -> impl Iterator<Item = QuantParams> {
        let shared =
            self.scales.iter().map(|&scale| QuantParams { scale, zero_point: self.zero_point });
        shared.chain(self.params.iter().copied())
    }

    pub fn len(&self) -> usize {
        self.scales.len() + self.params.len()
    }

    pub fn has_zero_point(&self) -> bool {
        self.zero_point != 0 || !self.params.is_empty()
    }

    pub fn is_per_block(&self) -> bool {
        self.block_size.is_some()
    }

    /// The size in bytes of an element of [`view`](Self::view).
    pub fn element_size(&self) -> usize {
        if self.params.is_empty() { size_of::<f32>() } else { size_of::<QuantParams>() }
    }

    /// The index of the axis in an array of `rank` axes, if it has that axis.
    fn resolve_axis(&self, rank: usize) -> Option<usize> {
        let axis = self.axis?;
        let index = if axis < 0 { rank.checked_add_signed(axis)? } else { axis.cast_unsigned() };
        (index < rank).then_some(index)
    }

    /// Checks that an array of `shape` has one channel or block for each scale.
    pub fn check_shape(&self, argument: &'static str, shape: &[usize]) -> Result<()> {
        let (Some(axis), count) = (self.axis, self.len()) else { return Ok(()) };
        let found_count = self.resolve_axis(shape.len()).and_then(|axis| {
            let Some(block_size) = self.block_size else { return Some(shape[axis]) };
            let mut other_lens = shape[..axis].iter().chain(&shape[axis + 1..]);
            other_lens
                .try_fold(shape[axis].div_ceil(block_size), |count, &len| count.checked_mul(len))
        });
        let expected = match self.block_size {
            _ if found_count == Some(count) => return Ok(()),
            None => format!("{count} channels on axis {axis}, one for each scale"),
            Some(size) => format!("{count} blocks of {size} on axis {axis}, one for each scale"),
        };
        Err(Error::shape(argument, expected, shape))
    }

    /// The blocks of an array of `shape`, which passed [`check_shape`](Self::check_shape).
    pub fn get_blocks(&self, shape: &[usize]) -> Option<Blocks> {
        let (block_size, axis) = (self.block_size?, self.resolve_axis(shape.len())?);
        let (axis_len, inner_len) = (shape[axis], shape[axis + 1..].iter().product());
        Some(Blocks { axis_len, block_size: block_size.min(axis_len.max(1)), inner_len })
    }

    /// The shape in which the parameters broadcast to an array of `shape`, which passed
    /// [`check_shape`](Self::check_shape). With blocks it is `shape`, and [`Blocks`] maps the indices.
    pub fn get_broadcast_shape(&self, shape: &[usize]) -> PerAxis {
        let channel_axis = self.resolve_axis(shape.len());
        let is_kept = |axis| self.is_per_block() || channel_axis == Some(axis);
        shape.iter().enumerate().map(|(axis, &len)| if is_kept(axis) { len } else { 1 }).collect()
    }

    /// The parameters as a host array of their broadcast shape. It must not outlive `self`.
    pub fn view(&self, shape: &[usize]) -> RawView {
        let shape = self.get_broadcast_shape(shape);
        match self.params.is_empty() {
            true => RawView::contiguous(self.scales.as_ptr(), &shape),
            false => RawView::contiguous(self.params.as_ptr(), &shape),
        }
    }

    /// The parameters of the channel that `element`, a pointer into [`view`](Self::view), belongs
    /// to.
    pub fn get_by_address(&self, element: *const u8) -> QuantParams {
        let get_index = |base_address: usize| (element.addr() - base_address) / self.element_size();
        match self.params.is_empty() {
            true => QuantParams {
                scale: self.scales[get_index(self.scales.as_ptr().addr())],
                zero_point: self.zero_point,
            },
            false => self.params[get_index(self.params.as_ptr().addr())],
        }
    }
}

fn try_collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let (mut collected, len) = (Vec::new(), items.len());
    collected.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { shape: vec![len] })?;
    collected.extend(items);
    Ok(collected)
}
