//! Random inputs in every storage format, and dispatch on their dtype.

use fastrand::Rng;
use kernels::reduce::{Compressed, Format, Matrix, Order, Values};
use kernels::{Complex64, DType, Element};

use super::oracle::{Number, ReduceConfig, get_value_range, group_positions, real};

/// `with_type!(dtype, T => body)` is `body` with `T` as that type.
macro_rules! with_type {
    ($dtype:expr, $t:ident => $body:expr) => {
        with_type!(
            @ $dtype, $t, $body, bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64,
            kernels::f16, kernels::bf16, kernels::Complex32, kernels::Complex64
        )
    };
    (@ $dtype:expr, $t:ident, $body:expr, $($rust:ty),*) => {
        match $dtype {
            $(<$rust as kernels::Element>::DTYPE => {
                type $t = $rust;
                $body
            })*
            other => panic!("{other} has no Rust type"),
        }
    };
}
pub(crate) use with_type;

pub const DTYPES: &[DType] = DType::ALL.split_at(DType::QInt4 as usize).0;

/// Converts `number`, which `T` must represent exactly.
pub fn to_element<T: Element>(number: Number) -> T {
    match number {
        Number::Int(value) if value < 0 => (value as i64).cast(),
        Number::Int(value) => (value as u64).cast(),
        Number::Float(value) => value.cast(),
    }
}

pub fn to_numbers<T: Element>(elements: &[T]) -> Vec<Number> {
    let convert = |element: &T| match get_value_range(T::DTYPE) {
        Some((0, _)) => Number::Int(element.cast::<u64>().into()),
        Some(_) => Number::Int(element.cast::<i64>().into()),
        None => Number::Float(element.cast()),
    };
    elements.iter().map(convert).collect()
}

/// A layout with any axis order, padding and negative strides.
#[derive(Clone, Debug)]
pub struct StridedLayout {
    pub strides: Vec<isize>,
    pub offset: usize,
    pub buffer_len: usize,
}

impl StridedLayout {
    pub fn new(shape: &[usize], rng: &mut Rng) -> Self {
        let mut axes: Vec<usize> = (0..shape.len()).rev().collect();
        if rng.bool() {
            rng.shuffle(&mut axes);
        }
        let (is_contiguous, mut layout) =
            (rng.bool(), Self { strides: vec![0; shape.len()], offset: 0, buffer_len: 1 });
        for axis in axes {
            layout.buffer_len += if is_contiguous { 0 } else { rng.usize(..2) };
            layout.strides[axis] = layout.buffer_len as isize;
            if !is_contiguous && rng.usize(..3) == 0 {
                layout.strides[axis] *= -1;
                layout.offset += layout.buffer_len * shape[axis].saturating_sub(1);
            }
            layout.buffer_len *= shape[axis].max(1);
        }
        layout
    }

    /// Sets some strides to 0 (broadcast) and others to ±1 (overlapping windows).
    pub fn overlapping(mut self, rng: &mut Rng) -> Self {
        for stride in &mut self.strides {
            *stride = [0, stride.signum(), *stride, *stride][rng.usize(..4)];
        }
        self
    }

    /// The buffer offset of the element at row-major `position`.
    pub fn compute_offset(&self, shape: &[usize], mut position: usize) -> usize {
        shape.iter().zip(&self.strides).rev().fold(self.offset, |offset, (&len, &stride)| {
            let index = position % len;
            position /= len;
            offset.wrapping_add_signed(index as isize * stride)
        })
    }
}

/// The index arrays of a matrix. `slots` holds the row-major position of each stored value, or
/// `None` for a zombie or an absent bitmap entry.
#[derive(Default)]
pub struct MatrixArrays {
    pub is_by_row: bool,
    pub slots: Vec<Option<usize>>,
    pub bitmap: Vec<u8>,
    lines: Vec<i32>,
    offsets: Vec<i32>,
    indices: Vec<i32>,
}

impl MatrixArrays {
    /// Stores the elements that are `present`, possibly with zombies. If `may_jumble`, the indices
    /// in a row or column may be unsorted (GraphBLAS's "jumbled").
    pub fn new(
        shape: &[usize],
        present: &[bool],
        format: Format,
        may_jumble: bool,
        rng: &mut Rng,
    ) -> Self {
        let mut arrays = Self { is_by_row: rng.bool(), offsets: vec![0], ..Self::default() };
        let (jumbles, has_zombies) = (may_jumble && rng.usize(..3) == 0, rng.usize(..3) == 0);
        for (line, positions) in
            group_positions(shape, &[usize::from(arrays.is_by_row)]).into_iter().enumerate()
        {
            let mut slots: Vec<_> = (0..)
                .zip(positions.into_iter().map(|position| present[position].then_some(position)))
                .collect();
            if matches!(format, Format::Sparse | Format::Hypersparse) {
                slots.retain(|slot| slot.1.is_some() || has_zombies && rng.usize(..8) == 0);
                if jumbles {
                    rng.shuffle(&mut slots);
                }
            }
            if format != Format::Hypersparse || !slots.is_empty() {
                arrays.bitmap.extend(
                    slots.iter().map(|slot| slot.1.map_or(0, |position| 1 << (position % 8))),
                );
                arrays.indices.extend(
                    slots.iter().map(
                        |&(index, position)| if position.is_some() { index } else { -index - 2 },
                    ),
                );
                arrays.slots.extend(slots.iter().map(|slot| slot.1));
                arrays.lines.push(line as i32);
                arrays.offsets.push(arrays.slots.len() as i32);
            }
        }
        arrays
    }

    pub fn order(&self) -> Order {
        if self.is_by_row { Order::ByRow } else { Order::ByColumn }
    }

    pub fn matrix<'a, T>(
        &'a self,
        shape: &[usize],
        format: Format,
        values: Values<'a, T>,
    ) -> Matrix<'a, T> {
        let (shape, order) = ([shape[0], shape[1]], self.order());
        let lines = (format == Format::Hypersparse).then_some(&self.lines[..]);
        let zombies = self.slots.iter().filter(|slot| slot.is_none()).count();
        let compressed =
            Compressed { lines, offsets: &self.offsets, indices: &self.indices, zombies };
        match format {
            Format::Dense => Matrix::full(shape, order, values),
            Format::Bitmap => Matrix::bitmap(shape, order, &self.bitmap, values),
            _ => Matrix::compressed(shape, order, compressed, values),
        }
        .unwrap()
    }
}

/// An input whose sums and products are exact. `elements` is in row-major order.
pub struct Sample {
    pub config: ReduceConfig,
    pub dtype: DType,
    pub format: Format,
    pub shape: Vec<usize>,
    pub elements: Vec<Option<Number>>,
    pub is_iso: bool,
    pub storage: Result<MatrixArrays, StridedLayout>,
}

impl Sample {
    pub fn new(
        config: ReduceConfig,
        dtype: DType,
        format: Format,
        shape: &[usize],
        rng: &mut Rng,
    ) -> Self {
        let len: usize = shape.iter().product();
        let is_matrix = format != Format::Dense || shape.len() == 2 && rng.usize(..4) == 0;
        let is_iso = is_matrix && rng.usize(..6) == 0;
        let density = if format == Format::Dense {
            1.0
        } else {
            [0.002, 0.1, 0.6, 0.98, 1.0][rng.usize(..5)]
        };
        let special_rate = [0.0, 2.0 / len as f64, (8.0 / len as f64).min(0.4)][rng.usize(..3)];
        let mut value = |special_rate| draw_value(&config, dtype, special_rate, rng);
        let shared = value(0.0);
        let mut values: Vec<Number> =
            (0..len).map(|_| if is_iso { shared } else { value(special_rate) }).collect();
        let present: Vec<bool> = (0..len).map(|_| rng.f64() < density).collect();
        let storage = match is_matrix {
            true => Ok(MatrixArrays::new(shape, &present, format, config.reducer != "any", rng)),
            // A repeated factor could overflow, which would make a product depend on its order.
            false if matches!(config.reducer, "prod" | "times") || rng.usize(..5) > 0 => {
                Err(StridedLayout::new(shape, rng))
            }
            false => {
                let layout = StridedLayout::new(shape, rng).overlapping(rng);
                let mut memory = vec![None; layout.buffer_len];
                for (position, value) in values.iter_mut().enumerate() {
                    *value = *memory[layout.compute_offset(shape, position)].get_or_insert(*value);
                }
                Err(layout)
            }
        };
        let elements =
            values.into_iter().zip(present).map(|(value, is_present)| is_present.then_some(value));
        Self {
            config,
            dtype,
            format,
            shape: shape.into(),
            elements: elements.collect(),
            is_iso,
            storage,
        }
    }

    pub fn is_matrix(&self) -> bool {
        self.storage.is_ok()
    }

    /// The elements that reduce into each output. For `any`, they are in storage order.
    pub fn group_elements(&self, axes: &[usize]) -> Vec<Vec<Option<Number>>> {
        let mut groups = group_positions(&self.shape, axes);
        if self.config.reducer == "any"
            && self
                .storage
                .as_ref()
                .is_ok_and(|arrays| !arrays.is_by_row && self.format != Format::Dense)
        {
            groups
                .iter_mut()
                .for_each(|group| group.sort_by_key(|position| position % self.shape[1]));
        }
        groups
            .iter()
            .map(|group| group.iter().map(|&position| self.elements[position]).collect())
            .collect()
    }

    /// The stored values, with poison in the padding. An iso matrix has a single value.
    pub fn values<T: Element>(&self) -> Vec<T> {
        let poison: T = to_element(real(f64::NAN).cast(self.dtype));
        let poison = if poison == T::default() { 77.cast() } else { poison };
        let value = |position: Option<usize>| {
            position.and_then(|position| self.elements[position]).map_or(poison, to_element)
        };
        match &self.storage {
            Ok(arrays) if self.is_iso => vec![value(arrays.slots.iter().flatten().next().copied())],
            Ok(arrays) => arrays.slots.iter().map(|&slot| value(slot)).collect(),
            Err(layout) => {
                let mut values = vec![poison; layout.buffer_len];
                (0..self.elements.len()).for_each(|position| {
                    values[layout.compute_offset(&self.shape, position)] = value(Some(position))
                });
                values
            }
        }
    }
}

/// Draws a value that keeps the reduction exact. With probability `special_rate` it is a special
/// value, such as NaN or the reducer's terminal value.
fn draw_value(config: &ReduceConfig, dtype: DType, special_rate: f64, rng: &mut Rng) -> Number {
    let (is_special, sign) = (rng.f64() < special_rate, if rng.bool() { 1.0 } else { -1.0 });
    let is_exact = get_value_range(dtype).is_some() && get_value_range(config.compute).is_some();
    let bits = rng.u64(..) >> rng.u32(..64);
    let value = match config.reducer {
        "lor" | "bor" => Number::Int(if is_special { 1 << rng.u32(..8) } else { 0 }),
        "land" | "band" => Number::Int(!if is_special { 1 << rng.u32(..8) } else { 0 }).cast(dtype),
        "prod" | "times" if is_exact => {
            Number::Int(if is_special { 0 } else { i128::from(bits | 1) })
        }
        _ if is_special && dtype.is_float() && !config.compute.is_complex() => {
            real([f64::NAN, f64::NAN, sign * f64::INFINITY, 0.0][rng.usize(..4)])
        }
        "prod" | "times" if dtype.is_complex() && config.compute.is_complex() && rng.bool() => {
            Number::Float(Complex64::new(0.0, sign))
        }
        "prod" | "times" => real(if is_special {
            2.0
        } else if dtype.is_unsigned() {
            1.0
        } else {
            sign
        }),
        _ if is_exact => Number::Int(i128::from(bits) * sign as i128),
        _ => Number::Float(Complex64::new(f64::from(rng.i8(-9..16)) / 2.0, rng.i8(-2..3).into())),
    };
    let is_logical =
        matches!(config.reducer, "land") || config.reducer == "min" && dtype == DType::Bool;
    if is_logical { Number::Int((!is_special).into()).cast(dtype) } else { value.cast(dtype) }
}
