//! An array engine's interpreter. It learns every op and dtype at run time, from a list of
//! instructions, and names no element type: all three families run on erased arrays.

use std::error::Error;

use kernels::elementwise::{self, plain};
use kernels::graph::{self, Graph};
use kernels::{DType, Dyn, Tensor, reduce};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// An op name, a dtype name, and the bytes of a vector of that dtype.
///
/// The op's operands are the previous result and then that vector, unless either is missing. An
/// elementwise op, a reduction and a scan give a result of that dtype.
type Instruction = (&'static str, &'static str, Vec<u8>);

/// Returns the result of the last instruction of `program`.
fn evaluate_program(graph: &Graph<'_>, program: &[Instruction]) -> Result<Tensor<Dyn>> {
    let mut result = None;
    for (index, instruction) in program.iter().enumerate() {
        let next = evaluate_instruction(graph, result.as_ref(), instruction);
        result = Some(next.map_err(|error| format!("instruction {index}: {error}"))?);
    }
    Ok(result.ok_or("the program is empty")?)
}

fn evaluate_instruction(
    graph: &Graph<'_>,
    previous: Option<&Tensor<Dyn>>,
    (op, dtype, bytes): &Instruction,
) -> Result<Tensor<Dyn>> {
    let dtype: DType = dtype.parse()?;
    // This copies, since a program's bytes need not be aligned. `View::from_bytes` borrows.
    let constant = Tensor::from_bytes(dtype, bytes, &[bytes.len() / dtype.size()])?;
    let constant = (!bytes.is_empty()).then_some(&constant);
    let operands: Vec<_> = previous.into_iter().chain(constant).map(Tensor::view).collect();

    let words: Vec<_> = op.split(' ').collect();
    Ok(match (&words[..], &operands[..]) {
        (&["elementwise", mode], _) => {
            let operation: elementwise::Operation = mode.parse()?;
            elementwise::apply(operation, operands.iter().map(plain)).output(dtype).run()?
        }
        (&["graph", op, selectors, reducer], _) => {
            let operation = graph::Operation::from_names(op, Some(selectors), Some(reducer))?;
            graph.call(operation, operands).run()?
        }
        (&["reduce", reducer], [x]) => {
            reduce::reduce::<Dyn, _>(reducer.parse()?, x).out_dtype(dtype).run()?
        }
        (&["scan", reducer], [x]) => {
            reduce::scan::<Dyn, _>(reducer.parse()?, x, 0).out_dtype(dtype).run()?
        }
        _ => return Err(format!("no op `{op}` has {} operands", operands.len()).into()),
    })
}

fn create_graph() -> Result<Graph<'static>> {
    Ok(Graph::from_edges(&[0, 1, 2, 2], &[1, 2, 0, 1], 3, 3)?)
}

/// A graph layer on half-precision features, and then the largest prefix sum of its activations.
fn create_program() -> Vec<Instruction> {
    let encode_f32 = |values: &[f32]| values.iter().flat_map(|value| value.to_ne_bytes()).collect();
    let features = [1.0, -2.0, 4.0].map(|value| kernels::f16::from_f32(value).to_ne_bytes());
    vec![
        ("elementwise CONVERT", "f16", features.concat()),
        ("elementwise CONVERT", "f32", vec![]),
        ("graph mul src,edge sum", "f32", encode_f32(&[2.0, 3.0, 0.5, 1.0])),
        ("elementwise QADD", "f32", encode_f32(&[0.5])),
        ("elementwise QRELU", "f32", vec![]),
        ("scan sum", "f64", vec![]),
        ("reduce max", "i32", vec![]),
    ]
}

fn main() -> Result<()> {
    let (graph, program) = (create_graph()?, create_program());
    for (index, (op, ..)) in program.iter().enumerate() {
        println!("{op:<24}{:?}", evaluate_program(&graph, &program[..=index])?);
    }
    Ok(())
}

#[test]
fn each_family_computes_its_step() -> Result<()> {
    let (graph, program) = (create_graph()?, create_program());
    let evaluate_prefix = |len| evaluate_program(&graph, &program[..len]);
    assert_eq!(evaluate_prefix(3)?.downcast_slice::<f32>()?, [4.0 * 0.5, 2.0 + 4.0, -2.0 * 3.0]);
    assert_eq!(evaluate_prefix(5)?.downcast_slice::<f32>()?, [2.5, 6.5, 0.0]);
    assert_eq!(evaluate_prefix(6)?.downcast_slice::<f64>()?, [2.5, 9.0, 9.0]);
    let result = evaluate_prefix(7)?;
    assert_eq!((result.dtype(), result.as_bytes()), (DType::I32, &9_i32.to_ne_bytes()[..]));
    Ok(())
}

#[test]
fn invalid_instruction_is_an_error() -> Result<()> {
    for (instruction, expected) in [
        (("reduce summ", "f32", vec![]), "summ"),
        (("reduce sum", "f33", vec![]), "f33"),
        (("elementwise QADD", "f32", vec![0; 5]), "found 5"),
        (("graph mul src,edge sum", "f64", vec![0; 32]), "f64"),
        (("reduce sum", "f32", vec![0; 4]), "has 2 operands"),
    ] {
        let program = [&create_program()[..2], &[instruction]].concat();
        let message = evaluate_program(&create_graph()?, &program).unwrap_err().to_string();
        assert!(message.starts_with("instruction 2: ") && message.contains(expected), "{message}");
    }
    Ok(())
}
