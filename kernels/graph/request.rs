//! The arguments of a graph call, with their element type and device erased.

#![forbid(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;

use super::operation::{MAX_INPUTS, Operation};
use super::topology::Topology;
use crate::device::AnyView;
use crate::tensor::index::IndexSlice;

/// The arguments of a graph [`Call`](super::Call).
#[derive(Clone)]
pub struct Request<'g, 'a> {
    pub(super) topology: &'a Arc<Topology<'g>>,
    pub(super) operation: Operation,
    /// The operation's inputs. A backward call then has `grad_out`, and the state if it is given.
    pub(super) inputs: InputList<'a>,
    pub(super) mappings: Option<Box<Mappings<'a>>>,
    pub(super) identity_in_empty_rows: bool,
    /// An option that was set and that `operation` does not have.
    pub(super) unsupported_option: Option<&'static str>,
    pub(super) direction: Direction,
}

/// The arrays of a call, inline for one or two. A `SmallVec` would keep them borrowed until the call
/// is dropped, even after its last use.
#[derive(Clone)]
pub(super) enum InputList<'a> {
    One([AnyView<'a>; 1]),
    Two([AnyView<'a>; 2]),
    Many(Vec<AnyView<'a>>),
}

impl<'a> InputList<'a> {
    #[inline]
    pub fn new(inputs: impl IntoIterator<Item = AnyView<'a>>) -> Self {
        let mut inputs = inputs.into_iter();
        let Some(first) = inputs.next() else { return Self::Many(Vec::new()) };
        let Some(second) = inputs.next() else { return Self::One([first]) };
        let Some(third) = inputs.next() else { return Self::Two([first, second]) };
        let mut list = Vec::with_capacity(MAX_INPUTS);
        list.extend([first, second, third].into_iter().chain(inputs));
        Self::Many(list)
    }
}

impl<'a> Deref for InputList<'a> {
    type Target = [AnyView<'a>];

    #[inline]
    fn deref(&self) -> &[AnyView<'a>] {
        match self {
            Self::One(inputs) => inputs,
            Self::Two(inputs) => inputs,
            Self::Many(inputs) => inputs,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Mappings<'a> {
    /// One for each input.
    pub inputs: [Option<IndexSlice<'a>>; 2],
    /// With the row count of the result.
    pub out: Option<(IndexSlice<'a>, usize)>,
}

/// Which outputs a call has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    /// The result, then the state and attention's weights where they are requested.
    Forward { saves_state: bool, returns_weights: bool },
    /// The gradient of each input whose bit in `needs_grad` is set.
    Backward { needs_grad: u32, has_state: bool },
}

impl Direction {
    #[inline]
    pub fn returns_weights(self) -> bool {
        matches!(self, Self::Forward { returns_weights: true, .. })
    }
}

impl<'g, 'a> Request<'g, 'a> {
    #[inline]
    pub(super) fn new(
        topology: &'a Arc<Topology<'g>>,
        operation: Operation,
        inputs: InputList<'a>,
    ) -> Self {
        Self {
            topology,
            operation,
            inputs,
            mappings: None,
            identity_in_empty_rows: false,
            unsupported_option: None,
            direction: Direction::Forward { saves_state: false, returns_weights: false },
        }
    }

    /// This request in another `direction`, which reads `extra_inputs` after the operation's own.
    pub(super) fn with_direction(
        &self,
        direction: Direction,
        extra_inputs: impl IntoIterator<Item = AnyView<'a>>,
    ) -> Self {
        Self {
            operation: self.operation.clone(),
            inputs: InputList::new(self.inputs.iter().cloned().chain(extra_inputs)),
            mappings: self.mappings.clone(),
            direction,
            ..*self
        }
    }

    /// The inputs without `grad_out` and the state.
    #[inline]
    pub(super) fn operation_inputs(&self) -> &[AnyView<'a>] {
        match self.direction {
            Direction::Forward { .. } => &self.inputs,
            Direction::Backward { has_state, .. } => {
                &self.inputs[..self.inputs.len() - 1 - usize::from(has_state)]
            }
        }
    }

    /// Sets the mapping of input `index`. Only the two operands of an op can have one.
    pub(super) fn set_mapping(&mut self, index: usize, mapping: IndexSlice<'a>) {
        match self.mappings.get_or_insert_default().inputs[..self.inputs.len().min(2)]
            .get_mut(index)
        {
            Some(slot) => *slot = Some(mapping),
            None => self.unsupported_option = Some("a mapping of that input"),
        }
    }
}
