//! The argmax and argmin of a reduction.

#![forbid(unsafe_code)]

use super::reduction::NO_ARGMAX;
use super::topology::{Graph, SRC};
use crate::device::{AnyTensor, AnyTensorRef};
use crate::{DType, Dyn, Error, Host, Processor, Result, Tensor};

/// The argmax or argmin edge of each element of a result. Ties go to the lowest edge id, and NaN
/// takes precedence over every number.
#[derive(Clone, Debug, PartialEq)]
pub struct Winners<P: Processor = Host>(pub(super) P::Tensor<Dyn>);

impl<P: Processor> Winners<P> {
    /// Wraps the [`state`](super::Outputs::state) of a maximum or minimum.
    pub fn from_state(state: P::Tensor<Dyn>) -> Result<Self> {
        Error::check_dtype("state", DType::U32, P::dtype(&state)).map(|()| Self(state))
    }

    /// The inverse of [`from_state`](Self::from_state).
    pub fn into_state(self) -> P::Tensor<Dyn> {
        self.0
    }

    /// The edge ids, or -1 in a row with no edges.
    pub fn edges(&self) -> Result<P::Tensor<i64>> {
        P::restore_tensor(match P::erase_tensor_ref(&self.0) {
            AnyTensorRef::Host(argmax) => {
                AnyTensor::Host(map_argmax(argmax, |edge| edge)?.into_dyn())
            }
            #[cfg(feature = "cuda")]
            AnyTensorRef::Cuda(argmax) => {
                AnyTensor::Cuda(super::cuda::widen_argmax(argmax)?.into_dyn())
            }
        })
    }

    /// Moves the edge ids to the host, once they are written.
    pub fn download(self) -> Result<Winners> {
        P::download(self.0).map(Winners)
    }
}

impl Winners {
    /// The source node of each edge in `graph`, which must be the graph of the call, or -1.
    pub fn sources(&self, graph: &Graph<'_>) -> Result<Tensor<i64>> {
        let (sources, bound) = (graph.endpoint_ids(SRC).ids()?, graph.num_edges());
        let edges = self.0.downcast_slice::<u32>()?;
        match edges.iter().position(|&edge| edge != NO_ARGMAX && edge as usize >= bound) {
            Some(position) => Err(Error::Index {
                argument: "winners",
                position,
                bound,
                found: edges[position].into(),
            }),
            None => map_argmax(&self.0, |edge| sources.get(edge)),
        }
    }
}

/// Maps each argmax edge through `get_id`, and `NO_ARGMAX` to -1.
fn map_argmax(argmax: &Tensor<Dyn>, get_id: impl Fn(usize) -> usize) -> Result<Tensor<i64>> {
    let edges = argmax.downcast_slice::<u32>()?;
    Tensor::from_fn(argmax.shape(), |position| match edges[position] {
        NO_ARGMAX => -1,
        edge => get_id(edge as usize) as i64,
    })
}
