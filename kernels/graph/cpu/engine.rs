//! The state that all steps of a call share on the CPU.

use super::loops::{DtypeVTable, LoopKind, LoopVariants, RowView};
use crate::graph::kernel::Kernel;
use crate::graph::program::StepFormula;
use crate::registry::Dispatch;
use crate::{DType, parallel};

/// The path, dtype and instruction set of a call.
pub struct Engine {
    pub dispatch: Dispatch<Kernel>,
    pub dtype_vtable: &'static DtypeVTable,
}

impl Engine {
    #[inline]
    pub fn new(dispatch: Dispatch<Kernel>, dtype: DType) -> Self {
        Self { dispatch, dtype_vtable: DtypeVTable::of(dtype).expect("the plan checked the dtype") }
    }

    pub fn dtype(&self) -> DType {
        self.dtype_vtable.dtype
    }

    pub fn thread_count(&self) -> usize {
        parallel::get_thread_count(self.dispatch.serial)
    }

    /// The size of the compute dtype, in bytes.
    pub fn compute_size(&self) -> usize {
        self.dtype_vtable.compute.size()
    }

    pub fn is_compute_dtype(&self, rows: RowView) -> bool {
        usize::from(rows.element_size) == self.compute_size() && !rows.is_argmax
    }

    pub fn lane_count(&self) -> usize {
        self.dispatch.cpu.vector_bytes() / self.compute_size()
    }

    /// The specialization's loop for a formula.
    #[inline]
    pub fn find_loop(
        &self,
        kind: LoopKind,
        formula: &StepFormula,
    ) -> Option<&'static LoopVariants> {
        self.dispatch.kernel?.find_loop(kind, formula.id())
    }
}
