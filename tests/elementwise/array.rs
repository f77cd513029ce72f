//! Reference arrays that hold any dtype as f64, and the strided buffers that calls access.

use kernels::elementwise::{Call, Encoding, Operand, Packing, packed, packed_flat, quantized};
use kernels::{DType, Result, View, ViewMut, bf16, f16};
use num_traits::AsPrimitive;

/// A dtype with its scales and zero points: one of each, or one for each index or block on an axis.
#[derive(Clone, Debug)]
pub struct ArrayType {
    pub dtype: DType,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
    /// A negative axis counts from the last.
    pub axis: Option<isize>,
    pub block_size: Option<usize>,
    pub packing: Packing,
}

impl ArrayType {
    pub fn new(dtype: DType, scale: f32, zero_point: i32) -> Self {
        Self {
            dtype,
            scales: vec![scale],
            zero_points: vec![zero_point],
            axis: None,
            block_size: None,
            packing: Packing::Rows,
        }
    }

    pub fn is_quantized(&self) -> bool {
        self.dtype.name().starts_with('q')
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.dtype, DType::QInt4 | DType::QUint4)
    }

    pub fn is_flat(&self) -> bool {
        self.is_packed() && self.packing == Packing::Flat
    }

    pub fn encoding(&self) -> Encoding<'_> {
        let Self { dtype, ref scales, ref zero_points, .. } = *self;
        let encoding = match (self.axis, self.block_size) {
            _ if !self.is_quantized() => return dtype.into(),
            (None, _) => Encoding::new(dtype, scales[0], zero_points[0]),
            (Some(axis @ 0..), None) => {
                Encoding::per_channel(dtype, axis as usize, scales, zero_points)
            }
            (Some(axis), None) => Encoding::per_axis(dtype, axis, scales, zero_points),
            (Some(axis), Some(size)) => Encoding::per_block(dtype, axis, size, scales, zero_points),
        };
        encoding.with_packing(self.packing)
    }

    /// The scale and zero point of the element at `index` in an array of `shape`.
    pub fn get_params(&self, shape: &[usize], index: &[usize]) -> (f32, i32) {
        let axis = self.axis.map(|axis| axis.rem_euclid(shape.len() as isize) as usize);
        let position = (0..shape.len()).fold(0, |position, other| {
            let (len, index) = (shape[other], index[other] % shape[other]);
            match (axis == Some(other), self.block_size) {
                (true, None) => index,
                (false, None) => position,
                (true, Some(size)) => position * len.div_ceil(size) + index / size,
                (false, Some(_)) => position * len + index,
            }
        });
        (self.scales[position], self.zero_points[position % self.zero_points.len()])
    }
}

/// Row-major values: quantized integers or plain numbers.
#[derive(Clone, Debug)]
pub struct Array {
    pub array_type: ArrayType,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// The coordinates of a row-major position.
pub fn unravel_index(shape: &[usize], mut position: usize) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (index, len) in index.iter_mut().zip(shape).rev() {
        (*index, position) = (position % len, position / len);
    }
    index
}

const PADDING: f64 = 1.0;

/// An array stored in a strided buffer of its storage dtype.
#[derive(Clone)]
pub struct StridedArray {
    pub array_type: ArrayType,
    pub shape: Vec<usize>,
    /// The shape in storage elements (bytes for 4-bit dtypes). `strides` and `offset` use that
    /// unit.
    pub storage_shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: usize,
    pub buffer: Buffer,
}

macro_rules! buffers {
    ($($variant:ident($element:ty) |$x:ident| $from:expr;)*) => {
        #[derive(Clone)]
        pub enum Buffer {
            $($variant(Vec<$element>),)*
        }

        impl Buffer {
            fn new(storage: DType, values: Vec<f64>) -> Self {
                match storage {
                    $(DType::$variant => Self::$variant(values.into_iter().map(|$x| $from).collect()),)*
                    other => panic!("no mode takes {other}"),
                }
            }

            /// The whole buffer, including the padding between the array's elements.
            pub fn to_f64_vec(&self) -> Vec<f64> {
                match self {
                    $(Self::$variant(values) => values.iter().map(|&element| element.into()).collect(),)*
                }
            }

            fn get(&self, index: usize) -> f64 {
                match self {
                    $(Self::$variant(values) => values[index].into(),)*
                }
            }
        }

        impl StridedArray {
            pub fn operand(&self) -> Operand<'_> {
                let (Self { storage_shape, strides, offset, .. }, encoding) = (self, self.array_type.encoding());
                match &self.buffer {
                    Buffer::U8(bytes) if self.array_type.is_flat() => packed_flat(bytes, &self.shape, encoding).unwrap(),
                    Buffer::U8(bytes) if self.array_type.is_packed() => {
                        let bytes = View::strided(bytes, storage_shape, strides, *offset).unwrap();
                        packed(bytes, *self.shape.last().unwrap_or(&1), encoding).unwrap()
                    }
                    $(Buffer::$variant(values) => quantized(View::strided(values, storage_shape, strides, *offset).unwrap(), encoding),)*
                }
            }

            /// Runs `call` with this array as its output.
            pub fn run_as_output(&mut self, call: &Call<'_>) -> Result<()> {
                let Self { storage_shape, strides, offset, buffer, .. } = self;
                match buffer {
                    $(Buffer::$variant(values) => call.run_into(ViewMut::strided(values, storage_shape, strides, *offset)?),)*
                }
            }
        }
    };
}

buffers! {
    F32(f32) |x| x as f32;
    F16(f16) |x| x.as_();
    Bf16(bf16) |x| x.as_();
    I8(i8) |x| x as i8;
    U8(u8) |x| x as u8;
    I16(i16) |x| x as i16;
    U16(u16) |x| x as u16;
    I32(i32) |x| x as i32;
    Bool(bool) |x| x != 0.0;
}

impl StridedArray {
    pub fn contiguous(array: &Array) -> Self {
        Self::strided(array, &Vec::from_iter((0..array.shape.len()).rev().map(|axis| (axis, 1))))
    }

    /// `axes` lists `(axis, step)` innermost first. `step` multiplies the axis's smallest stride.
    /// Flat packing has one layout, whatever `axes` is.
    pub fn strided(array: &Array, axes: &[(usize, isize)]) -> Self {
        if array.array_type.is_flat() {
            let array_type = ArrayType { packing: Packing::Rows, ..array.array_type.clone() };
            let row = Self::contiguous(&Array {
                array_type,
                shape: vec![array.values.len()],
                values: array.values.clone(),
            });
            let mut flat =
                Self { array_type: array.array_type.clone(), shape: array.shape.clone(), ..row };
            if let Buffer::U8(bytes) = &mut flat.buffer {
                bytes.truncate(flat.storage_shape[0]);
            }
            return flat;
        }
        let (array_type, shape, mut storage_shape) =
            (array.array_type.clone(), array.shape.clone(), array.shape.clone());
        let mut elements = array.values.clone();
        if array_type.is_packed() {
            let rows = array.values.chunks(shape.last().map_or(1, |&len| len.max(1)));
            let byte = |pair: &[f64]| {
                // The unused nibble of an input byte may hold any value, so it is nonzero here.
                pair.iter().rev().fold(0xa, |byte, &quantized_value| {
                    byte << 4 & 0xff | quantized_value as i32 & 15
                })
            };
            elements = rows.flat_map(|row| row.chunks(2).map(byte)).map(f64::from).collect();
            storage_shape.last_mut().into_iter().for_each(|len| *len = len.div_ceil(2));
        }
        let (mut strides, mut offset, mut buffer_len) = (vec![0; shape.len()], 0, 1);
        for &(axis, step) in axes {
            strides[axis] = step * buffer_len as isize;
            let extent = strides[axis].unsigned_abs() * storage_shape[axis].saturating_sub(1);
            offset += if step < 0 { extent } else { 0 };
            buffer_len += extent;
        }
        let mut memory = Self {
            array_type,
            shape,
            storage_shape,
            strides,
            offset,
            buffer: Buffer::U8(Vec::new()),
        };
        let mut values = vec![PADDING; buffer_len];
        memory
            .iter_offsets()
            .zip(elements)
            .for_each(|(element_offset, element)| values[element_offset] = element);
        memory.buffer = Buffer::new(memory.array_type.encoding().storage(), values);
        memory
    }

    fn iter_offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.storage_shape.iter().product()).map(|mut position: usize| {
            let mut element_offset = self.offset as isize;
            for (len, stride) in self.storage_shape.iter().zip(&self.strides).rev() {
                element_offset += (position % len) as isize * stride;
                position /= len;
            }
            element_offset as usize
        })
    }

    /// Whether every padding element still equals `PADDING`.
    pub fn is_padding_intact(&self) -> bool {
        let mut values = self.buffer.to_f64_vec();
        self.iter_offsets().for_each(|element_offset| values[element_offset] = PADDING);
        values.into_iter().all(|element| element == PADDING)
    }

    /// The logical values, in row-major order.
    pub fn values(&self) -> Vec<f64> {
        let elements: Vec<f64> =
            self.iter_offsets().map(|element_offset| self.buffer.get(element_offset)).collect();
        if !self.array_type.is_packed() || elements.is_empty() {
            return elements;
        }
        let (len, sign) = (
            if self.array_type.is_flat() {
                self.shape.iter().product()
            } else {
                *self.shape.last().unwrap_or(&1)
            },
            if self.array_type.dtype == DType::QInt4 { 8 } else { 0 },
        );
        let rows = elements.chunks(len.div_ceil(2)).flat_map(|row| {
            assert!(len % 2 == 0 || row[len / 2] < 16.0, "a row's unused nibble is not zero");
            (0..len).map(move |index| {
                f64::from((row[index / 2] as i32 >> (index % 2 * 4) & 15 ^ sign) - sign)
            })
        });
        rows.collect()
    }
}

/// An array of ones, for a call to overwrite.
pub fn create_filled_array(array_type: &ArrayType, shape: &[usize]) -> Array {
    Array {
        array_type: array_type.clone(),
        shape: shape.to_vec(),
        values: vec![1.0; shape.iter().product()],
    }
}

/// Bitwise equality, with all NaNs equal.
pub fn is_bitwise_equal(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}
