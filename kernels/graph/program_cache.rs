//! The edge programs of each thread's latest calls.
//!
//! A training loop repeats its calls, and building the program takes a third of a small one.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::operation::Operation;
use super::program::EdgeProgram;
use super::request::{Direction, Request};
use super::topology::{DST, SRC, Topology};
use crate::Result;

/// Enough for the forward and backward calls of a few layers, and few enough to search linearly.
const CAPACITY: usize = 16;

thread_local! {
    /// The newest first.
    static ENTRIES: RefCell<VecDeque<Entry>> = const { RefCell::new(VecDeque::new()) };
}

struct Entry {
    signature: Signature,
    operation: Operation,
    program: Arc<EdgeProgram>,
}

/// What a program depends on, besides its operation and the dtypes and shapes of its inputs.
#[derive(PartialEq)]
struct Signature {
    /// Of edges, sources and destinations.
    counts: [usize; 3],
    direction: Direction,
    identity_in_empty_rows: bool,
    /// Tells 0 from -0, which compare equal in an [`Operation`].
    parameter_bits: u64,
}

impl Entry {
    #[inline]
    fn matches(&self, signature: &Signature, request: &Request<'_, '_>) -> bool {
        let program = &*self.program;
        self.signature == *signature
            && program.inputs.len() == request.inputs.len()
            && program.inputs.iter().zip(&*request.inputs).all(|(expected, input)| {
                expected.shape.iter().eq(input.shape())
                    && program.get_dtype(expected.element_kind) == input.dtype()
            })
            && self.operation == request.operation
    }
}

/// The program of `request`, which must have no mappings. `build` is called unless it is cached.
#[inline]
pub(super) fn get_or_build(
    request: &Request<'_, '_>,
    build: impl FnOnce() -> Result<Arc<EdgeProgram>>,
) -> Result<Arc<EdgeProgram>> {
    let Request { topology, direction, identity_in_empty_rows, .. } = *request;
    let signature = Signature {
        counts: [topology.edge_count, topology.row_count(SRC), topology.row_count(DST)],
        direction,
        identity_in_empty_rows,
        parameter_bits: request.operation.get_parameter().to_bits(),
    };
    // During thread shutdown the cache may already be destroyed.
    let cached = ENTRIES.try_with(|entries| {
        let entries = entries.borrow();
        entries
            .iter()
            .find(|entry| entry.matches(&signature, request))
            .map(|entry| entry.program.clone())
    });
    if let Ok(Some(program)) = cached {
        return Ok(program);
    }
    let program = build()?;
    // A pass's own index array would keep its device buffers allocated.
    if program.passes.iter().any(|pass| pass.topology.as_deref().is_some_and(Topology::is_segments))
    {
        return Ok(program);
    }
    let entry = Entry { signature, operation: request.operation.clone(), program: program.clone() };
    let _ = ENTRIES.try_with(|entries| {
        let mut entries = entries.borrow_mut();
        entries.truncate(CAPACITY - 1);
        entries.push_front(entry);
    });
    Ok(program)
}
