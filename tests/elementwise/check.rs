//! Generates random cases and checks them against the oracle on each path and SIMD level.

use fastrand::Rng;
use kernels::DType::{self, *};
use kernels::elementwise::{Call, Mode, Operand, Operation, Rounding, Signature, apply};
use kernels::{Error, Options, Path, SimdLevel};

use super::array::{
    Array, ArrayType, StridedArray, create_filled_array, is_bitwise_equal, unravel_index,
};
use super::{expression_oracle, oracle};

#[derive(Clone, Debug)]
pub struct Case {
    pub operation: Operation<'static>,
    pub inputs: Vec<Array>,
    pub out: ArrayType,
    pub rounding: Rounding,
    pub clamp: Option<(f64, f64)>,
}

/// Each path at each level.
pub fn list_options() -> impl Iterator<Item = Options> {
    let on = |path| {
        SimdLevel::available().map(move |level| Options {
            path: Some(path),
            simd: Some(level),
            serial: false,
        })
    };
    on(Path::Generic).chain(on(Path::Specialized))
}

/// A random zero point, and a scale that maps the range of `dtype` to 2 to 12 units.
pub fn generate_type(dtype: DType, rng: &mut Rng) -> ArrayType {
    let (low, high) = oracle::get_value_range(dtype);
    let scale = (2.0 + 10.0 * rng.f64()) / (high - low);
    // Power-of-two scales produce rounding ties.
    let scale = if rng.u8(..4) == 0 { scale.log2().round().exp2() } else { scale };
    let zero_point = if rng.bool() { 0 } else { rng.i32(low as i32..=high as i32) };
    ArrayType::new(dtype, scale as f32, zero_point)
}

/// Random elements, biased toward special and extreme values.
pub fn generate_array(array_type: ArrayType, shape: &[usize], rng: &mut Rng) -> Array {
    const SPECIAL: [f64; 10] =
        [0.0, -0.0, 1.0, -1.0, 3.0, 0.5, 1e30, f64::INFINITY, -f64::INFINITY, f64::NAN];
    let (dtype, (low, high)) = (array_type.dtype, oracle::get_value_range(array_type.dtype));
    let mut element = || match (dtype.is_float(), rng.u8(..8)) {
        (true, 0) => oracle::convert_to_dtype(
            SPECIAL[rng.usize(..SPECIAL.len())],
            dtype,
            (1.0, 0),
            Rounding::HalfEven,
        ),
        (true, _) => {
            oracle::convert_to_dtype(8.0 * rng.f64() - 4.0, dtype, (1.0, 0), Rounding::HalfEven)
        }
        (false, 0) => [low, high, 0.0][rng.usize(..3)],
        (false, 1) => (rng.i64(low as i64..=high as i64) >> rng.u8(..28)) as f64,
        (false, _) => rng.i64(low as i64..=high as i64) as f64,
    };
    let values = (0..shape.iter().product()).map(|_| element()).collect();
    Array { array_type, shape: shape.to_vec(), values }
}

impl Case {
    pub fn new(
        operation: impl Into<Operation<'static>>,
        inputs: Vec<Array>,
        out: ArrayType,
    ) -> Self {
        Self { operation: operation.into(), inputs, out, rounding: Rounding::HalfAway, clamp: None }
    }

    /// Operand `n` has `shapes[n]`, or else the last of them.
    pub fn random(
        operation: impl Into<Operation<'static>>,
        dtype: DType,
        out: DType,
        shapes: &[&[usize]],
        rng: &mut Rng,
    ) -> Self {
        let operation = operation.into();
        let rest = operation.signature().rest;
        let operand = |position: usize| {
            let operand_dtype = operation.signature().operand(position, dtype);
            let mut array = generate_array(
                generate_type(operand_dtype, rng),
                shapes[position.min(shapes.len() - 1)],
                rng,
            );
            if rest == Some((position, DType::I8)) {
                let (low, high) = oracle::get_value_range(dtype);
                let shifts = ((high - low + 1.0).log2()).min(31.0);
                array.values.iter_mut().for_each(|shift| *shift = shift.rem_euclid(shifts));
            }
            array
        };
        let inputs = (0..operation.arity()).map(operand).collect();
        let mut case = Self {
            rounding: if rng.bool() { Rounding::HalfAway } else { Rounding::HalfEven },
            clamp: (rng.u8(..4) == 0).then(|| (-2.0 * rng.f64(), 6.0 * rng.f64())),
            ..Self::new(operation, inputs, generate_type(out, rng))
        };
        case.limit_channel_params();
        case
    }

    /// Gives each operand but the first a random dtype of its own.
    pub fn mix_dtypes(&mut self, rng: &mut Rng) {
        for input in &mut self.inputs[1..] {
            let array_type = generate_type(*rng.choice(F32_DTYPES).unwrap(), rng);
            *input = generate_array(array_type, &input.shape, rng);
        }
        self.limit_channel_params();
    }

    /// Makes encodings per-tensor until the operands and the per-channel encodings, which include
    /// those of qint32 with a zero point, are at most 7.
    pub fn limit_channel_params(&mut self) {
        let max_count = 7 - self.inputs.len();
        let array_types =
            self.inputs.iter_mut().map(|input| &mut input.array_type).chain([&mut self.out]);
        let per_channel = array_types.filter(|array_type| {
            array_type.axis.is_some()
                || array_type.dtype == DType::QInt32 && array_type.zero_points != [0]
        });
        for array_type in per_channel.rev().skip(max_count) {
            *array_type =
                ArrayType::new(array_type.dtype, *array_type.scales.first().unwrap_or(&1.0), 0);
        }
    }

    pub fn call<'a>(&'a self, operands: impl IntoIterator<Item = Operand<'a>>) -> Call<'a> {
        let call = apply(self.operation.clone(), operands)
            .output(self.out.encoding())
            .rounding(self.rounding);
        if let Some((low, high)) = self.clamp { call.clamp(low, high) } else { call }
    }

    pub fn shape(&self) -> Vec<usize> {
        let rank = self.inputs.iter().map(|input| input.shape.len()).max().unwrap();
        let len = |depth| {
            self.inputs
                .iter()
                .filter_map(|input| input.shape.iter().nth_back(depth))
                .find(|&&len| len != 1)
        };
        (0..rank).rev().map(|depth| *len(depth).unwrap_or(&1)).collect()
    }

    /// The inclusive range of acceptable results for each element, if the oracle determines one.
    pub fn compute_expected(&self) -> Vec<Option<[f64; 2]>> {
        let shape = self.shape();
        let read = |input: &Array, index: &[usize]| {
            let index = &index[index.len() - input.shape.len()..];
            let value = input.values[index
                .iter()
                .zip(&input.shape)
                .fold(0, |offset, (index, len)| offset * len + index % len)];
            let (scale, zero_point) = input.array_type.get_params(&input.shape, index);
            if input.array_type.is_quantized() {
                oracle::dequantize(value, scale, zero_point)
            } else {
                value
            }
        };
        let element = |position| {
            let index = unravel_index(&shape, position);
            let operands: Vec<f64> = self.inputs.iter().map(|input| read(input, &index)).collect();
            let range = match &self.operation {
                Operation::Mode(mode) => oracle::to_range(oracle::evaluate(mode.name(), &operands)),
                Operation::Expression(expression) => {
                    expression_oracle::evaluate(expression, &operands)?
                }
                other => panic!("the oracle does not implement {other}"),
            };
            Some(range.map(|value| {
                let value = match self.clamp {
                    Some((low, _)) if value.is_nan() && !self.out.dtype.is_float() => low,
                    Some((low, high)) => value.clamp(low, high),
                    None => value,
                };
                oracle::convert_to_dtype(
                    value,
                    self.out.dtype,
                    self.out.get_params(&shape, &index),
                    self.rounding,
                )
            }))
        };
        (0..shape.iter().product()).map(element).collect()
    }

    /// Checks the case on contiguous arrays. Returns whether a specialization ran.
    pub fn check(&self) -> bool {
        let inputs: Vec<_> = self.inputs.iter().map(StridedArray::contiguous).collect();
        let out = StridedArray::contiguous(&create_filled_array(&self.out, &self.shape()));
        self.check_call(&self.call(inputs.iter().map(StridedArray::operand)), &out)
    }

    /// Asserts that all paths agree bitwise and match the oracle. Returns whether a specialization
    /// ran.
    pub fn check_call(&self, call: &Call<'_>, out: &StridedArray) -> bool {
        let describe = || {
            let inputs: Vec<_> =
                self.inputs.iter().map(|input| (&input.array_type, &input.shape)).collect();
            format!(
                "{} of {inputs:?} to {:?}, {:?}, clamp {:?}",
                self.operation, self.out, self.rounding, self.clamp
            )
        };
        let (mut first, mut is_specialized) = (None, false);
        for options in list_options() {
            let mut out = out.clone();
            match out.run_as_output(&call.clone().options(options)) {
                Err(Error::NotSpecialized { .. }) => continue,
                result => result.unwrap_or_else(|error| panic!("{}: {error}", describe())),
            }
            is_specialized |= options.path == Some(Path::Specialized);
            assert!(out.is_padding_intact(), "{}: overwrote padding with {options:?}", describe());
            let actual = out.values();
            let first: &Vec<f64> = first.get_or_insert_with(|| actual.clone());
            if let Some(index) =
                (0..actual.len()).find(|&index| !is_bitwise_equal(actual[index], first[index]))
            {
                panic!(
                    "{}: element {index} is {} with {options:?}, and was {}",
                    describe(),
                    actual[index],
                    first[index]
                );
            }
        }
        for (index, (actual, expected)) in
            first.unwrap().into_iter().zip(self.compute_expected()).enumerate()
        {
            let Some([low, high]) = expected else { continue };
            let is_correct = is_bitwise_equal(actual, low)
                || !is_bitwise_equal(low, high) && low <= actual && actual <= high;
            assert!(
                is_correct,
                "{}: element {index} is {actual}, not in {low}..={high}",
                describe()
            );
        }
        is_specialized
    }
}

/// The dtypes that every mode computes in f32, whichever of them it reads and writes.
pub const F32_DTYPES: &[DType] =
    &[QInt8, QUint8, F32, F16, Bf16, QInt4, QUint4, QInt16, QInt32, QUint16];

/// The first dtypes of `mode` that this module's oracle covers. `casts.rs` covers the others.
pub fn list_dtypes(mode: Mode) -> &'static [DType] {
    match mode.signature() {
        Signature { rest: Some(_), first, .. } => first,
        Signature { out: Some(_), .. } => &[F32, F16, Bf16, QInt8, QUint4, I32, I16, I8, U8, Bool],
        _ => F32_DTYPES,
    }
}

/// Every mode with each of those first dtypes and each output dtype.
pub fn list_tuples() -> Vec<(Mode, DType, DType)> {
    let mut tuples = Vec::new();
    for mode in Mode::all() {
        let fixed_output = mode.signature().out;
        let outs = if fixed_output.is_some() { fixed_output.as_slice() } else { F32_DTYPES };
        for &dtype in list_dtypes(mode) {
            tuples.extend(outs.iter().map(|&out| (mode, dtype, out)));
        }
    }
    tuples
}
