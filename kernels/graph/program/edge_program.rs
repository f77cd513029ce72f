//! The passes of a graph call, and the arrays that they access.

use smallvec::SmallVec;

use super::array::{Argument, Array, Contents, ElementKind, Storage, Temporary};
use super::pass::Pass;
use crate::expression_keys::ExpressionKeys;
use crate::graph::topology::IndexSource;
use crate::ops::formula::Compute;
use crate::tensor::strided::element_count;
use crate::{DType, Error, Result};

pub struct EdgeProgram {
    /// The dtype of the features.
    pub dtype: DType,
    pub compute: Compute,
    pub inputs: SmallVec<Argument, 3>,
    pub outputs: SmallVec<Argument, 2>,
    pub temporaries: Vec<Temporary>,
    /// In execution order: a pass may read what an earlier one wrote.
    pub passes: Vec<Pass>,
    /// `None` unless the call's operation is an expression.
    pub expression_keys: Option<Box<ExpressionKeys>>,
}

impl EdgeProgram {
    #[inline]
    pub fn new(dtype: DType, compute: Compute) -> Self {
        let (inputs, outputs) = (SmallVec::new(), SmallVec::new());
        Self {
            dtype,
            compute,
            inputs,
            outputs,
            temporaries: Vec::new(),
            passes: Vec::with_capacity(2),
            expression_keys: None,
        }
    }

    /// The dtype that an array of `element_kind` holds.
    #[inline]
    pub fn get_dtype(&self, element_kind: ElementKind) -> DType {
        match element_kind {
            ElementKind::Features => self.dtype,
            ElementKind::Computed => self.compute.dtype(),
            ElementKind::Argmax => DType::U32,
        }
    }

    #[inline]
    pub fn get_input(&self, index: usize) -> Array {
        self.inputs[index].to_array(Storage::Input(index as u8))
    }

    /// Declares the call's next input.
    pub fn add_input(&mut self, input: Argument) -> Array {
        self.inputs.push(input);
        self.get_input(self.inputs.len() - 1)
    }

    /// Appends `pass`, and returns it for its steps.
    #[inline]
    pub fn add_pass(&mut self, pass: Pass) -> &mut Pass {
        self.passes.push_mut(pass)
    }

    /// Declares the call's next output, which some pass must write completely.
    #[inline]
    pub fn add_output(&mut self, output: Argument) -> Array {
        let array = output.to_array(Storage::Output(self.outputs.len() as u8));
        self.outputs.push(output);
        array
    }

    /// Uninitialized rows of the compute dtype.
    pub fn add_temporary(&mut self, row_count: usize, shape: &[usize]) -> Result<Array> {
        self.declare_temporary(Contents::Uninit, ElementKind::Computed, row_count, shape)
    }

    /// Uninitialized rows of argmax edge ids.
    pub fn add_argmax_temporary(&mut self, row_count: usize, shape: &[usize]) -> Result<Array> {
        self.declare_temporary(Contents::Uninit, ElementKind::Argmax, row_count, shape)
    }

    /// A scalar zero for each of `row_count` rows.
    pub fn add_zeros(&mut self, row_count: usize) -> Result<Array> {
        self.declare_temporary(Contents::Zero, ElementKind::Computed, row_count, &[])
    }

    /// `1 / degree` for each of the `row_count` rows of `index_source`, and 1 for empty rows.
    pub fn add_inverse_degrees(
        &mut self,
        index_source: IndexSource,
        row_count: usize,
    ) -> Result<Array> {
        let contents = Contents::InverseDegrees(index_source);
        self.declare_temporary(contents, ElementKind::Computed, row_count, &[])
    }

    fn declare_temporary(
        &mut self,
        contents: Contents,
        element_kind: ElementKind,
        row_count: usize,
        shape: &[usize],
    ) -> Result<Array> {
        let element_size = self.get_dtype(element_kind).size();
        let width = element_count(shape)
            .filter(|&width| element_count(&[element_size, row_count, width]).is_some());
        let width =
            width.ok_or_else(|| Error::OutOfMemory { shape: [&[row_count], shape].concat() })?;
        let storage = Storage::Temporary(self.temporaries.len() as u8);
        self.temporaries.push(Temporary { contents, row_count, width, element_size });
        Ok(Array::new(storage, element_kind, shape))
    }

    /// The position of `storage` in a list of the inputs, the outputs and then the temporaries.
    #[inline]
    pub fn get_position(&self, storage: Storage) -> usize {
        match storage {
            Storage::Input(index) => usize::from(index),
            Storage::Output(index) => self.inputs.len() + usize::from(index),
            Storage::Temporary(index) => {
                self.inputs.len() + self.outputs.len() + usize::from(index)
            }
        }
    }
}
