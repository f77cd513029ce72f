//! Expressions, each of which is one generated kernel.

use fastrand::Rng;
use kernels::DType::*;
use kernels::cuda::{self, Stream, Tensor};
use kernels::elementwise::cuda::quantized;
use kernels::elementwise::{Encoding, on};
use kernels::registry::Key;
use kernels::{Expression, Path, Result};
use kernels_spec::Function;

use super::array::{Array, ArrayType};
use super::check::{Case, F32_DTYPES};
use super::device::assert_matches_cpu;
use super::layouts::{StoredCase, make_per_channel};
use super::modes::{create_f32_array, generate_float};
use super::random_expression::generate_expression;
use crate::harness;

kernels::specs!("tests/cuda/elementwise/spec_ops.toml");

/// Applies the function `Function::ALL[x0]` to the other operands, so that one kernel has them all.
fn create_function_switch() -> Expression {
    let [selector, arguments @ ..] = Expression::operands::<4>();
    let add_function = |others, (index, function): (u32, &Function)| {
        let arguments = Vec::from_iter(&arguments[..function.arity()]);
        let value = Expression::call(function.name(), &arguments).unwrap();
        selector.clone().eq(f64::from(index)).select(value, others)
    };
    (0..).zip(Function::ALL).fold(f64::NEG_INFINITY.into(), add_function)
}

on_each_device! {
    fn every_function_matches_cpu_bitwise(stream: &Stream) {
        let (mut rng, len) = (Rng::with_seed(6), 100_000);
        let selector = (0..len).map(|index| (index % (Function::ALL.len() + 1)) as f32);
        let arguments: [Array; 3] =
            std::array::from_fn(|_| create_f32_array((0..len).map(|_| generate_float(&mut rng))));
        let inputs = [create_f32_array(selector)].into_iter().chain(arguments).collect();
        let case = Case::new(create_function_switch(), inputs, ArrayType::new(F32, 1.0, 0));
        assert_matches_cpu(stream, &StoredCase::contiguous(case));
    }

    fn random_expressions_match_cpu_bitwise(stream: &Stream) {
        let (mut rng, dtypes) = (Rng::with_seed(7), F32_DTYPES);
        for index in 0..120 / harness::get_case_stride(stream, 10) {
            let expression = generate_expression(index % 6 + 1, rng.usize(..12), &mut rng);
            let tuple = (expression, dtypes[index % dtypes.len()], *rng.choice(dtypes).unwrap());
            let shape = [rng.usize(1..8), rng.usize(1..8), rng.usize(20..200)];
            assert_matches_cpu(stream, &StoredCase::random(tuple, &shape, &mut rng));
        }
    }

    /// The kernel reads its operands in canonical order, which differs from the caller's here.
    fn permuted_operands_keep_their_per_channel_scales(stream: &Stream) {
        let (mut rng, shape) = (Rng::with_seed(8), [5, 7, 9]);
        let expression: Expression = "x3 / x0 - x2".parse().unwrap();
        let mut case = Case::random(expression, QInt8, QUint8, &[&shape], &mut rng);
        make_per_channel(&mut case.inputs[0].array_type, &shape, 0, &mut rng);
        make_per_channel(&mut case.inputs[3].array_type, &shape, 1, &mut rng);
        make_per_channel(&mut case.out, &shape, 2, &mut rng);
        assert_matches_cpu(stream, &StoredCase::contiguous(case));
    }
}

#[test]
fn every_order_of_operands_launches_the_kernel_that_is_precompiled_for_the_op() -> Result<()> {
    let key: Key = "elementwise device=cuda op=test_gate dtype=qint8".parse()?;
    for formula in ["sigmoid(x2 - x1) * x0", "x1 * sigmoid(x0 - x2)"] {
        let expression: Expression = formula.parse()?;
        let recorded = cuda::record(|stream| {
            let x = Tensor::<i8>::zeros(stream, &[100])?;
            let call = on(stream).apply(&expression, vec![quantized(&x, Encoding::qint8(0.5)); 3]);
            let explanation = call.explain()?;
            assert_eq!((explanation.key, explanation.path), (key, Path::Specialized));
            call.run::<i8>().map(drop)
        })?;
        assert!(recorded == cuda::sources(key)?, "{formula}");
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_function() -> Result<()> {
    harness::compile_sources(cuda::record(|stream| {
        let x = Tensor::<i8>::zeros(stream, &[100])?;
        let operands = vec![quantized(&x, Encoding::qint8(0.5)); 4];
        on(stream).apply(create_function_switch(), operands).output(F32).run::<f32>().map(drop)
    })?);
    Ok(())
}
