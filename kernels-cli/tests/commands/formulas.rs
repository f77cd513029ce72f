//! `--formula`, and the ops that `suggest` writes for the expressions in a record.

use serde_json::json;

use crate::Directory;

const GRAPH_FIELDS: &str = "family=graph device=cpu index=i32 dtype=f32 reducer=sum mode=forward";

#[test]
fn graph_formula_runs_forward_and_backward_on_files() {
    let directory = Directory::new();
    directory.write("edges.csv", "0,1\n1,1\n1,0\n").write_npy("X.npy", &[2, 1], &[1.0f32, 2.0]);
    directory.write_npy("A.npy", &[2], &[3.0f32, 5.0]).write_npy("G.npy", &[2, 2], &[1.0f32; 4]);
    let command = "run graph --formula x0*x0*x1 selectors=src,shared reducer=sum --graph edges.csv \
        --input X.npy --input A.npy --out Y.npy";
    assert_eq!(directory.run_json(command)["tuple"]["op"], "expression");
    assert_eq!(directory.read_npy::<f32>("Y.npy"), [12.0, 20.0, 15.0, 25.0]);
    directory.run_text(&format!("{command} mode=grad_both --grad-out G.npy"));
    assert_eq!(directory.read_npy::<f32>("Y.grad_x0.npy"), [16.0, 64.0]);
    assert_eq!(directory.read_npy::<f32>("Y.grad_x1.npy"), [9.0, 9.0]);
}

#[test]
fn elementwise_formula_runs_on_files() {
    let directory = Directory::new();
    directory.write_npy("X.npy", &[3], &[-1.0f32, 2.0, 3.0]);
    directory
        .run_text("run elementwise --formula -relu(x1)*x0 --input X.npy --input X.npy --out Y.npy");
    assert_eq!(directory.read_npy::<f32>("Y.npy"), [0.0, -4.0, -9.0]);
}

#[test]
fn invalid_formula_arguments_name_their_cause() {
    let directory = Directory::new();
    directory.write_npy("X.npy", &[3], &[1.0f32; 3]);
    for (arguments, code, message) in [
        ("--formula rleu(x0) selectors=src", 2, "did you mean `relu`?"),
        ("--formula x0*x1*x2 selectors=src,dst", 1, "`selectors=` needs 3 values"),
        ("--formula exp(x0) selectors=src op=mul", 1, "--formula replaces `op=`"),
        ("op=expression selectors=src", 1, "op=expression needs --formula"),
        ("--formula exp(x0) selectors=src --input X.npy --input X.npy", 1, "operand 2 has a file"),
    ] {
        directory.assert_fails(&format!("run graph reducer=sum {arguments}"), code, message);
    }
    directory.assert_fails("expand graph op=expression reducer=sum", 1, "stands for any formula");
}

#[test]
fn recorded_expressions_become_ops() {
    let directory = Directory::new();
    for arguments in [
        "graph --formula x0*tanh(x1) selectors=edge,src reducer=sum --nodes 9",
        "graph --formula tanh(x0)*x1 selectors=src,edge reducer=sum --nodes 9 mode=grad_both",
        "elementwise --formula tanh(x0)*x1 dtype=f32 --shape 9",
    ] {
        let mut command = directory.command(&format!("run {arguments}"));
        let output = command.env("KERNELS_RECORD", "missed.txt").env("KERNELS_TRACE", "1").output();
        let trace = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(
            trace.contains("op=expression") && trace.ends_with(", of tanh(x0) * x1\n"),
            "{trace}"
        );
    }
    let suggested = directory.run_text("suggest missed.txt");
    assert!(suggested.contains("selectors = \"src,edge\""), "{suggested}");
    let report = &directory.write("mine.toml", &suggested).run_json("check mine.toml")["files"][0];
    assert_eq!(report["tuples"], 3);
    let op = json!({ "name": "expression_03be8220", "operands": ["x0", "x1"], "formula": "tanh(x0) * x1" });
    assert_eq!(report["ops"], json!([op]));
}

#[test]
fn suggested_spec_passes_the_check_whatever_was_recorded() {
    let operands = Vec::from_iter((0..16).map(|index| format!("x{index}")));
    let mut lines = vec![
        format!("op=expression formula={}", operands.join(" * ")),
        format!("op=expression selectors=src formula=x0{}", " * x0".repeat(200)),
        "op=gate selectors=src formula=evil = exp(x0); evil".into(),
        "op=gate selectors=src formula=log(x0)".into(),
        "op=gate selectors=src formula=log( x0 )".into(),
    ];
    lines.extend((0..300).map(|index| format!("op=expression selectors=src formula=x0 * {index}")));
    let format_line = |(line, rank)| format!("calls=1 ns={} {GRAPH_FIELDS} {line}\n", 1000 - rank);
    let directory = Directory::new();
    directory.write("missed.txt", &lines.iter().zip(0..).map(format_line).collect::<String>());

    let suggested = directory.run_text("suggest missed.txt");
    assert_eq!(suggested.matches("# No spec can list them: an op has at most").count(), 2);
    assert!(suggested.contains("name = \"gate\"") && !suggested.contains("evil"));
    assert!(suggested.ends_with("# 46 more entries exceed the limits of one file.\n"));
    let report = directory.write("mine.toml", &suggested).run_json("check mine.toml");
    assert_eq!(report["files"][0]["tuples"], 256);

    directory.write("bad.txt", &format!("{GRAPH_FIELDS} op=expression formula=x0\"]\n"));
    directory.assert_fails("suggest bad.txt", 1, "bad.txt:1: formula, at byte 2");
}
