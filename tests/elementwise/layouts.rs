//! Random calls in random layouts.

use fastrand::Rng;
use kernels::DType;
use kernels::elementwise::{Call, Mode, Operation, Packing, in_place};

use super::array::{Array, ArrayType, StridedArray, create_filled_array};
use super::check::{Case, F32_DTYPES, generate_type, list_dtypes};

/// Stores `array` with a random axis order, padding and negative strides.
fn store_with_random_layout(array: &Array, rng: &mut Rng) -> StridedArray {
    if rng.u8(..3) == 0 {
        return StridedArray::contiguous(array);
    }
    let mut axes = Vec::from_iter(
        (0..array.shape.len()).rev().map(|axis| (axis, [1, 1, 1, -1, 2, -3][rng.usize(..6)])),
    );
    if rng.bool() {
        rng.shuffle(&mut axes);
    }
    StridedArray::strided(array, &axes)
}

pub fn make_per_channel(array_type: &mut ArrayType, shape: &[usize], axis: usize, rng: &mut Rng) {
    make_per_block(array_type, shape, axis, None, rng);
}

/// Without a `block_size`, there is a scale for each channel.
pub fn make_per_block(
    array_type: &mut ArrayType,
    shape: &[usize],
    axis: usize,
    block_size: Option<usize>,
    rng: &mut Rng,
) {
    let mut counts = shape.to_vec();
    counts[axis] = shape[axis].div_ceil(block_size.unwrap_or(1));
    let count = if block_size.is_some() { counts.iter().product() } else { shape[axis] };
    let channels: Vec<_> = (0..count).map(|_| generate_type(array_type.dtype, rng)).collect();
    array_type.scales = channels.iter().map(|channel| channel.scales[0]).collect();
    if rng.bool() {
        array_type.zero_points = channels.iter().map(|channel| channel.zero_points[0]).collect();
    }
    let negative_offset = if rng.bool() { shape.len() as isize } else { 0 };
    (array_type.axis, array_type.block_size) = (Some(axis as isize - negative_offset), block_size);
}

/// A `Case` with its operands and output stored in buffers.
pub struct StoredCase {
    pub case: Case,
    pub inputs: Vec<StridedArray>,
    /// The index of the operand that aliases the output, if any.
    pub in_place: Option<usize>,
    pub out: StridedArray,
}

impl StoredCase {
    pub fn contiguous(case: Case) -> Self {
        let (inputs, out) = (
            case.inputs.iter().map(StridedArray::contiguous).collect(),
            StridedArray::contiguous(&create_filled_array(&case.out, &case.shape())),
        );
        Self { case, inputs, in_place: None, out }
    }

    pub fn call(&self) -> Call<'_> {
        self.case.call(self.inputs.iter().enumerate().map(|(position, input)| {
            match self.in_place == Some(position) {
                true => in_place(&input.shape, input.array_type.encoding()),
                false => input.operand(),
            }
        }))
    }

    /// Operands of `shape`, some of them broadcast, in random layouts.
    pub fn random(
        (operation, dtype, out): (impl Into<Operation<'static>>, DType, DType),
        shape: &[usize],
        rng: &mut Rng,
    ) -> Self {
        let operation = operation.into();
        let mut broadcast = |position: usize| match rng.u8(..4) {
            _ if position == 0 && rng.bool() => shape.to_vec(),
            0 => shape.to_vec(),
            1 => vec![1; rng.usize(..=shape.len())],
            _ => shape[rng.usize(..=shape.len()) / 2..]
                .iter()
                .map(|&len| if rng.bool() { len } else { 1 })
                .collect(),
        };
        let shapes: Vec<Vec<usize>> = (0..operation.arity()).map(&mut broadcast).collect();
        let mut case = Case::random(
            operation,
            dtype,
            out,
            &Vec::from_iter(shapes.iter().map(Vec::as_slice)),
            rng,
        );
        if case.operation.signature().rest.is_none()
            && F32_DTYPES.contains(&dtype)
            && rng.u8(..4) == 0
        {
            case.mix_dtypes(rng);
        }
        let (shape, has_channels) = (case.shape(), rng.u8(..4) == 0);
        let arrays = case.inputs.iter_mut().map(|input| (&mut input.array_type, &input.shape));
        for (array_type, shape) in arrays.chain([(&mut case.out, &shape)]) {
            if has_channels && array_type.is_quantized() && !shape.is_empty() && rng.u8(..4) > 0 {
                let block_size = [None, None, None, Some(1), Some(3), Some(32)][rng.usize(..6)];
                make_per_block(array_type, shape, rng.usize(..shape.len()), block_size, rng);
            }
            if array_type.is_packed() && rng.u8(..3) == 0 {
                array_type.packing = Packing::Flat;
            }
        }
        case.limit_channel_params();

        let inputs: Vec<_> =
            case.inputs.iter().map(|input| store_with_random_layout(input, rng)).collect();
        let mut out = create_filled_array(&case.out, &shape);
        let position = rng.usize(..inputs.len());
        let input = &case.inputs[position];
        let is_flat = input.array_type.is_flat() || out.array_type.is_flat();
        let in_place =
            (input.array_type.dtype == out.array_type.dtype && input.shape == shape && !is_flat)
                .then_some(position);
        if in_place.is_some() {
            out.values.clone_from(&input.values);
        }
        Self { case, inputs, in_place, out: store_with_random_layout(&out, rng) }
    }
}

pub fn generate_tuple(rng: &mut Rng) -> (Mode, DType, DType) {
    let mode = rng.choice(Mode::all()).unwrap();
    let dtype = *rng.choice(list_dtypes(mode)).unwrap();
    let out = if rng.bool() { dtype } else { *rng.choice(F32_DTYPES).unwrap() };
    (mode, dtype, mode.signature().out.unwrap_or(out))
}
