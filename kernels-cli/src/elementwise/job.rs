//! Builds and runs the library call for an elementwise tuple, on any device.

use anyhow::{Context, Result};
use kernels::cuda::Stream;
use kernels::elementwise::{Call, Operand, Operation, Prepared, Rounding, on};
use kernels::{Dyn, Explanation, Host, Options, Processor};

use super::data::Array;
use super::quantization::Quantization;
use crate::execute::{InputReport, Job, Output, TimedProcessor};

const OPERAND_NAMES: [&str; 6] =
    ["operand 0", "operand 1", "operand 2", "operand 3", "operand 4", "operand 5"];

/// The arguments of a call, except for its operands.
pub struct CallSettings {
    pub operation: Operation<'static>,
    /// The operands from this index on are generated.
    pub file_count: usize,
    pub output: Quantization,
    pub rounding: Rounding,
    pub clamp: Option<[f64; 2]>,
    pub should_prepare: bool,
}

/// An operand on the processor `P`.
pub enum Input<P: Processor = Host> {
    Array(Array<P>, Quantization),
    Integer(i64),
    Float(f64),
}

struct ElementwiseJob<P: TimedProcessor> {
    processor: P,
    settings: CallSettings,
    operands: Vec<Input<P>>,
    input_bytes: usize,
    /// The prepared call, with the options that it was prepared with.
    prepared: Option<(Options, Prepared<P>)>,
    /// The result of the last run, until `fetch` moves it to `fetched`.
    result: Option<P::Tensor<Dyn>>,
    fetched: Option<Array>,
}

/// Moves `operands` to `processor`, and creates the job that runs there.
pub fn create_job<P: TimedProcessor>(
    processor: P,
    settings: CallSettings,
    operands: Vec<Input>,
) -> Result<Box<dyn Job>> {
    let (mut uploaded, mut input_bytes) = (Vec::new(), 0);
    for operand in operands {
        uploaded.push(match operand {
            Input::Array(array, quantization) => {
                input_bytes += array.byte_count();
                Input::Array(array.upload(&processor)?, quantization)
            }
            Input::Integer(value) => Input::Integer(value),
            Input::Float(value) => Input::Float(value),
        });
    }
    Ok(Box::new(ElementwiseJob {
        processor,
        settings,
        operands: uploaded,
        input_bytes,
        prepared: None,
        result: None,
        fetched: None,
    }))
}

impl<P: TimedProcessor> ElementwiseJob<P> {
    fn operands(&self) -> kernels::Result<Vec<Operand<'_, P>>> {
        self.operands
            .iter()
            .map(|operand| match *operand {
                Input::Array(ref array, ref quantization) => array.operand(quantization.encoding()),
                Input::Integer(value) => Ok(Operand::scalar(value)),
                Input::Float(value) => Ok(Operand::scalar(value)),
            })
            .collect()
    }

    fn call(&self, options: Options) -> Result<Call<'_, P>> {
        let CallSettings { ref operation, ref output, rounding, clamp, .. } = self.settings;
        // A clone of an owned expression would allocate in every timed call.
        let operation = match operation {
            Operation::Expression(expression) => Operation::from(&**expression),
            mode => mode.clone(),
        };
        let call = on(&self.processor).apply(operation, self.operands()?).output(output.encoding());
        let call = call.rounding(rounding).options(options);
        Ok(if let Some([low, high]) = clamp { call.clamp(low, high) } else { call })
    }

    fn prepare(&mut self, options: Options) -> Result<()> {
        let is_stale = self.prepared.as_ref().is_none_or(|cached| cached.0 != options);
        if self.settings.should_prepare && is_stale {
            let prepared = self.call(options)?.prepare()?;
            self.prepared = Some((options, prepared));
        }
        Ok(())
    }
}

impl<P: TimedProcessor> Job for ElementwiseJob<P> {
    fn explain(&self, options: Options) -> Result<Explanation> {
        Ok(self.call(options)?.explain()?)
    }

    fn run(&mut self, options: Options) -> Result<()> {
        self.prepare(options)?;
        // Frees the previous result before allocating the next, as a caller's loop would.
        (self.result, self.fetched) = (None, None);
        self.result = Some(match &self.prepared {
            Some((_, prepared)) => prepared.run::<Dyn>(&self.operands()?)?,
            None => self.call(options)?.run::<Dyn>()?,
        });
        Ok(())
    }

    fn rerun(&mut self, options: Options) -> Result<()> {
        self.prepare(options)?;
        if let Some(fetched) = self.fetched.take() {
            self.result = Some(self.processor.upload(fetched.elements)?);
        }
        let mut result = self.result.take().context("`rerun` was called before `run`")?;
        let out = P::view_mut(&mut result);
        match &self.prepared {
            Some((_, prepared)) => prepared.run_into::<Dyn>(&self.operands()?, out)?,
            None => self.call(options)?.run_into::<Dyn>(out)?,
        }
        self.result = Some(result);
        Ok(())
    }

    fn stream(&self) -> Option<&Stream> {
        self.processor.stream()
    }

    fn fetch(&mut self) -> Result<()> {
        let elements = P::download(self.result.take().context("`fetch` was called before `run`")?)?;
        let shape = self.call(Options::default())?.shape()?;
        self.fetched = Some(Array { dtype: self.settings.output.dtype, shape, elements });
        Ok(())
    }

    fn outputs(&self) -> Vec<(&'static str, &dyn Output)> {
        self.fetched.iter().map(|result| ("out", result as &dyn Output)).collect()
    }

    fn describe_inputs(&self) -> InputReport {
        let CallSettings { file_count, ref output, .. } = self.settings;
        let mut report = InputReport::default();
        for (index, operand) in self.operands.iter().enumerate() {
            let description = match operand {
                Input::Array(array, quantization) => {
                    format!("{} {:?}{}", array.dtype, array.shape, quantization.describe())
                }
                Input::Integer(value) => format!("scalar {value}"),
                Input::Float(value) => format!("scalar {value:?}"),
            };
            report.add_input(OPERAND_NAMES[index], description, index >= file_count);
        }
        report.add_input("output", format!("{}{}", output.dtype, output.describe()), false);
        report
    }

    fn input_bytes(&self) -> usize {
        self.input_bytes
    }
}
