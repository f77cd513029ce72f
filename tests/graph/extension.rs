//! Custom ops and reducers defined outside the library, on both paths.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernels::extend::{Formula, Operands};
use kernels::graph::{Graph, Message, Mode, Reduce, edge, src};
use kernels::{Lanes, Options, Path, Result, SimdLevel, Tensor, registry};

kernels::ops! {
    SquaredGap {
        value: |a, b| (a - b) * (a - b),
        grad_lhs: |g, a, b| g * (a - b) * 2.0,
        grad_rhs: |g, a, b| g * (b - a) * 2.0,
    }
    Faulty { value: PanickingFormula(a, b), grad_lhs: |g| g, grad_rhs: |g| g }
}

kernels::reducers! {
    Norm { identity: 0.0, combine: |x, y| (x * x + y * y).sqrt(), grad: |g, value, norm| g * value / norm }
    Magnitude { identity: 0.0, combine: |x, y| x.abs().max(y.abs()) }
}

kernels::specs!("tests/graph/extension.toml");

pub struct PanickingFormula;

impl Formula for PanickingFormula {
    const ARITY: usize = 2;

    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V {
        operands.get(99)
    }
}

mod name_collision {
    kernels::ops! { pub Div { value: |a, b| b / a, grad_lhs: |g| g, grad_rhs: |g| g } }
}

fn for_each_path_and_level(check: impl Fn(Options) -> Result<()>) {
    for path in [Path::Specialized, Path::Generic] {
        SimdLevel::available().for_each(|level| {
            check(Options { path: Some(path), simd: Some(level), serial: false }).unwrap()
        });
    }
}

#[test]
fn custom_op_runs_forward_and_backward_on_both_paths() {
    let graph = Graph::from_edges(&[0, 1, 1], &[0, 0, 1], 2, 2).unwrap();
    for_each_path_and_level(|options| {
        let x = Tensor::from_fn(&[2, 37], |index| if index < 37 { 1.0f32 } else { 5.0 })?;
        let call =
            graph.sum(Message::new(SquaredGap, src(&x), edge(&[2.0, 2.0, 7.0]))).options(options);
        assert_eq!(Some(call.explain()?.path), options.path);
        assert_eq!(*call.run()?, [[10.0; 37], [4.0; 37]].concat());
        let (grad_x, grad_w) = call.backward(&Tensor::from_fn(&[2, 37], |_| 1.0)?).both()?;
        assert_eq!(*grad_x, [[-2.0; 37], [2.0; 37]].concat());
        assert_eq!(*grad_w, [2.0 * 37.0, -6.0 * 37.0, 4.0 * 37.0]);
        Ok(())
    });
    let unlisted = graph.max(Message::new(SquaredGap, src(&[1, 5]), edge(&[2, 2, 7])));
    assert_eq!(
        (unlisted.explain().unwrap().path, &*unlisted.run().unwrap()),
        (Path::Generic, &[9, 4][..])
    );
}

#[test]
fn custom_reducer_runs_forward_and_backward_on_both_paths() {
    let graph = Graph::from_edges(&[0, 1], &[0, 0], 2, 2).unwrap();
    for_each_path_and_level(|options| {
        for width in [1, 21] {
            let x =
                Tensor::from_fn(&[2, width], |index| if index < width { -3.0f32 } else { 4.0 })?;
            let call = graph.reduce(Reduce::of::<Norm>(), src(&x)).options(options);
            assert_eq!(*call.run()?, [vec![5.0; width], vec![0.0; width]].concat());
            assert_eq!(*call.backward(&Tensor::from_fn(&[2, width], |_| 5.0)?).lhs()?, *x);
        }
        Ok(())
    });
    assert_eq!("NORM".parse::<Reduce>().unwrap(), Reduce::of::<Norm>());
    assert!("nrom".parse::<Reduce>().unwrap_err().to_string().contains("norm"));
    let magnitude = graph.reduce(Reduce::of::<Magnitude>(), src(&[-3.0, 2.0]));
    assert_eq!(*magnitude.run().unwrap(), [3.0, 0.0]);
    let error = magnitude.backward(&[1.0, 1.0]).lhs().unwrap_err();
    assert_eq!(error.to_string(), "reducer: expected one with a `grad`, found magnitude");
}

#[test]
fn custom_specs_are_registered_and_override_shipped_specs() -> Result<()> {
    let custom = registry::lookup(
        "op=squared_gap selectors=src,edge reducer=sum index=i32 dtype=f32".parse()?,
    )
    .unwrap();
    assert_eq!((custom.file(), custom.line()), ("tests/graph/extension.toml", 5));
    assert!(custom.key().to_string().contains("op=squared_gap"));
    let replaced =
        registry::lookup("op=copy_lhs selectors=dst reducer=min index=i64 dtype=f64".parse()?)
            .unwrap();
    assert_eq!(replaced.file(), custom.file());
    Ok(())
}

#[test]
fn custom_op_with_builtin_name_keeps_its_formula() -> Result<()> {
    let graph = Graph::from_edges(&[0], &[0], 1, 1)?;
    let call = graph.sum(Message::new(name_collision::Div, src(&[2.0f32]), edge(&[8.0])));
    assert_eq!((call.explain()?.path, &*call.run()?), (Path::Generic, &[4.0][..]));
    assert_eq!(call.backward(&[1.0]).explain(Mode::GradLhs)?.path, Path::Generic);
    assert_eq!("div".parse::<kernels::Op>()?, kernels::extend::Div.into());
    Ok(())
}

#[test]
fn panic_in_op_propagates_and_later_calls_succeed() -> Result<()> {
    let ids: Vec<u32> = (0..50_000).collect();
    let (graph, x) =
        (Graph::from_edges(&ids, &ids, ids.len(), ids.len())?, vec![1.0f32; ids.len()]);
    assert!(
        catch_unwind(AssertUnwindSafe(|| graph.sum(Message::new(Faulty, src(&x), edge(&x))).run()))
            .is_err()
    );
    assert_eq!(*graph.sum(src(&x)).run()?, x);
    Ok(())
}
