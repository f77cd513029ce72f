//! Safe entry points that compute only the outputs that have a stored entry.

use super::engine::Engine;
use super::loops::{Monoid, ReduceLoops, ScalarMonoid};
use super::matrix::RawMatrix;
use crate::backend::Execution;
use crate::call::run_typed;
use crate::device::AnyTensor;
use crate::float_env::with_default_mode;
use crate::reduce::fallible::try_with_capacity;
use crate::reduce::matrix::{Matrix, MatrixOutputs};
use crate::reduce::plan::Plan;
use crate::reduce::sparse_tensor::AnySparseTensor;
use crate::reduce::vector::SparseVector;
use crate::simd::Cpu;
use crate::{DTypeVisitor, Element, Error, Host, Options, Result, Tensor, visit_dtype};

pub(in crate::reduce) fn reduce_to_sparse_vector<O: Element>(
    execution: &Execution<'_, '_, Plan>,
) -> Result<SparseVector<O>> {
    let (plan, input) = (execution.plan(), &execution.inputs()[0]);
    plan.config.check_single_result()?;
    Error::check_dtype("out", plan.config.out, O::DTYPE)?;
    let Some(pattern) = input.pattern() else {
        return match plan.reduction_len {
            0 => Ok(SparseVector::new(plan.result_len())),
            _ => SparseVector::from_dense(run_typed::<_, O, Host>(execution)?.into_vec()),
        };
    };
    let matrix = RawMatrix::from_view(pattern, input.values().on_host("input")?);
    let outputs = MatrixOutputs::from_reduced_mask(pattern, &plan.reduced_mask)?;
    execution.run_on_cpu(|lowered| {
        // SAFETY: an `Execution` pairs the plan with its own lowering and input, so `engine` reads
        // the matrix's dtype. It writes one `O` per output, as checked above.
        lowered.run(&plan.config, |engine| unsafe { reduce_nonempty(engine, &matrix, &outputs) })
    })
}

/// As [`reduce_to_sparse_vector`], for the plan's output dtype.
pub(in crate::reduce) fn reduce_to_sparse_tensor(
    execution: &Execution<'_, '_, Plan>,
) -> Result<AnySparseTensor> {
    struct Run<'r, 'e, 'i: 'e>(&'r Execution<'e, 'i, Plan>);
    impl DTypeVisitor for Run<'_, '_, '_> {
        type Output = Result<AnySparseTensor>;

        fn visit<O: Element>(self) -> Self::Output {
            let vector = reduce_to_sparse_vector::<O>(self.0)?;
            let values = AnyTensor::Host(Tensor::from_view(vector.values())?.into_dyn());
            Ok(AnySparseTensor { len: vector.len(), indices: vector.into_indices().into(), values })
        }
    }
    visit_dtype(execution.plan().config.out, Run(execution))?
}

/// `reduced_mask` must flag at least one of the two axes.
pub(in crate::reduce) fn reduce_with_monoid<M: Monoid>(
    matrix: &Matrix<'_, M::Value>,
    reduced_mask: &[bool],
    options: Options,
) -> Result<SparseVector<M::Value>> {
    let loops = ReduceLoops::scalar::<ScalarMonoid<M>>();
    let engine = Engine::for_monoid(loops, Cpu::choose(options.simd)?, options.serial);
    let (pattern, (values, is_iso)) = (matrix.pattern(), matrix.get_value_slice());
    let outputs = MatrixOutputs::from_reduced_mask(pattern, reduced_mask)?;
    let matrix = RawMatrix { pattern, values: values.as_ptr().cast(), is_iso };
    // SAFETY: the loops read and write `M::Value`, which is the matrix's element type.
    with_default_mode(|| unsafe { reduce_nonempty(&engine, &matrix, &outputs) })
}

/// # Safety
/// `engine` must read the matrix's dtype and write `T`.
unsafe fn reduce_nonempty<T: Copy>(
    engine: &Engine,
    matrix: &RawMatrix<'_>,
    outputs: &MatrixOutputs<'_>,
) -> Result<SparseVector<T>> {
    let (mut values, (is_stored, indices)) =
        (try_with_capacity::<T>(outputs.listed_count)?, outputs.find_nonempty()?);
    // SAFETY: the caller guarantees the dtypes. `values` has capacity for `listed_count`
    // results, all of which `reduce_listed` initializes.
    unsafe {
        engine.reduce_listed(matrix, outputs, values.as_mut_ptr().cast())?;
        values.set_len(outputs.listed_count);
    }
    if indices.len() < values.len() {
        let mut is_stored = is_stored.into_iter();
        values.retain(|_| is_stored.next() == Some(true));
    }
    Ok(SparseVector::from_parts(outputs.len, indices, values))
}
