//! The broadcast layout of a step, computed before any arithmetic.
//!
//! Adjacent axes with the same broadcast pattern are coalesced. The innermost one or two form a
//! *segment*, in which each array has one value per column or one per `repeat` columns. Inner loops
//! handle only a segment, and are called once per index of the remaining axes.

use crate::ops::formula::MAX_OPERANDS;
use crate::shape::{self, Axes, get_axis_len, get_broadcast_stride, get_offsets};

/// The position of the result among a step's arrays, after the operands.
pub const OUT: usize = MAX_OPERANDS;

/// One number for each operand, and one for the result.
pub type PerArray = [usize; MAX_OPERANDS + 1];

/// Strides are in elements, and never negative.
type Axis = shape::Axis<{ OUT + 1 }>;

#[derive(Clone)]
pub struct Layout {
    /// The column count of a segment. 0 if any axis is empty.
    pub width: usize,
    /// For each array, the segment columns per value. Those of the result are summed.
    pub repeats: PerArray,
    /// Outer axes that the result has.
    pub output_axes: Vec<Axis>,
    /// Outer axes that are summed away.
    pub summed_axes: Vec<Axis>,
    /// The total column count of the result.
    pub out_width: usize,
}

impl Layout {
    /// The shapes must broadcast together.
    pub fn new(operands: &[&[usize]], out: &[usize]) -> Self {
        let out_width = out.iter().product();
        let mut layout = Self {
            width: out_width,
            repeats: [1; OUT + 1],
            output_axes: Vec::new(),
            summed_axes: Vec::new(),
            out_width,
        };
        if operands.iter().all(|shape| shape.iter().eq(out)) {
            return layout;
        }
        let mut shapes = [out; OUT + 1];
        shapes[..operands.len()].copy_from_slice(operands);
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let axes: Axes<_> = (0..rank).map(|axis| get_broadcast_axis(&shapes, axis)).collect();
        layout.width = axes.count();
        let Some((inner, mut outer)) = axes.0.split_first().filter(|_| layout.width > 0) else {
            return layout;
        };

        // A second axis joins the segment if every array that varies along the first varies along it.
        let mut heads = Axis { len: 1, ..*inner };
        if let Some((next, rest)) = outer.split_first()
            && next.strides[OUT] != 0
            && (0..=OUT).all(|array| inner.strides[array] == 0 || next.strides[array] != 0)
        {
            (heads, outer) = (*next, rest);
        }
        layout.width = heads.len * inner.len;
        layout.repeats =
            std::array::from_fn(|array| match (heads.strides[array], inner.strides[array]) {
                (0, 0) => layout.width,
                (_, 0) => inner.len,
                _ => 1,
            });
        (layout.summed_axes, layout.output_axes) =
            outer.iter().partition(|axis| axis.strides[OUT] == 0);
        layout
    }

    /// Makes each `head_len` columns a segment of their own. Each of `repeats` must be 1, that
    /// or the width.
    pub fn split_heads(&mut self, head_len: usize) {
        let strides = self.repeats.map(|repeat| (head_len / repeat).cast_signed());
        self.output_axes.insert(0, Axis { len: self.width / head_len, strides });
        (self.width, self.repeats) = (head_len, self.repeats.map(|repeat| repeat.min(head_len)));
    }

    /// Whether every operand has the columns of the result.
    pub fn is_elementwise(&self) -> bool {
        self.width == self.out_width && self.repeats == [1; OUT + 1] && !self.has_sum()
    }

    /// Whether the result is a sum along some feature axis.
    pub fn has_sum(&self) -> bool {
        self.repeats[OUT] > 1 || !self.summed_axes.is_empty() || self.width == 0
    }
}

fn get_broadcast_axis(shapes: &[&[usize]; OUT + 1], axis_from_end: usize) -> Axis {
    let mut lens = shapes.iter().map(|shape| get_axis_len(shape, axis_from_end));
    Axis {
        len: lens.find(|&len| len != 1).unwrap_or(1),
        strides: shapes.map(|shape| get_broadcast_stride(shape, axis_from_end)),
    }
}

/// Yields the column offset of each array for every index of the outer `axes`.
pub fn iterate_offsets(axes: &[Axis]) -> impl Iterator<Item = PerArray> {
    let iteration_count = axes.iter().map(|axis| axis.len).product();
    (0..iteration_count).map(|index| get_offsets(axes, index).map(isize::cast_unsigned))
}
