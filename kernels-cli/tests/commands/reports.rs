//! What `run`, `bench` and `info` report about inputs and results.

use serde_json::json;

use crate::{Directory, SUM, encode_npy};

const WEIGHTED_SUM: &str = "op=copy_rhs selectors=edge reducer=sum";

#[test]
fn generated_inputs_are_marked() {
    let directory = Directory::new();
    directory.write("plain.txt", "0 1\n").write("weighted.txt", "0 1 2.5\n");
    directory.write_npy("x.npy", &[2], &[1.0_f32; 2]);
    let product = "graph op=mul selectors=src,edge reducer=sum";
    for (arguments, expected) in [
        (format!("{product} mode=grad_lhs --nodes 9"), &["graph", "lhs", "rhs", "grad-out"][..]),
        (format!("{product} --graph plain.txt --lhs x.npy"), &["rhs"]),
        (format!("{product} --graph weighted.txt --lhs x.npy"), &[]),
        ("reduce reducer=sum --shape 3".into(), &["input"]),
        ("reduce reducer=sum --input x.npy".into(), &[]),
        ("elementwise op=EQ --input x.npy --shape 2".into(), &["operand 1"]),
    ] {
        for command in ["run", "bench"] {
            let arguments = format!("{command} {arguments} --milliseconds 1");
            assert_eq!(directory.run_json(&arguments)["generated"], json!(expected), "{arguments}");
            let text = directory.run_text(&arguments);
            let marked = text.lines().filter(|line| line.ends_with(", generated"));
            assert_eq!(Vec::from_iter(marked.map(|line| line[..10].trim_end())), expected);
        }
    }
}

#[test]
fn npz_weights_are_the_edge_operand() {
    let directory = Directory::new();
    let write_graph = |weight_name| {
        let (src, dst) = (encode_npy(&[3], &[0, 0, 1]), encode_npy(&[3], &[1, 0, 1]));
        let weights = encode_npy(&[3], &[0.5, 2.0, 4.0]);
        directory.write_npz("g.npz", &[("src", src), ("dst", dst), (weight_name, weights)]);
    };
    write_graph("weight");
    for fields in [WEIGHTED_SUM, "op=scatter reducer=sum", "op=segment_reduce reducer=sum"] {
        directory.run_text(&format!("run graph {fields} --graph g.npz --out y.npy"));
        assert_eq!(directory.read_npy::<f64>("y.npy"), [2.0, 4.5], "{fields}");
    }
    let arguments = format!("run {WEIGHTED_SUM} --graph g.npz");
    directory.assert_fails(&format!("{arguments} dtype=i32"), 1, "0.5 does not fit dtype i32");

    write_graph("affinity");
    directory.assert_fails(&arguments, 1, "among [\"affinity\"]");
    for arguments in [&format!("run {SUM} --graph g.npz"), "info g.npz"] {
        assert_eq!(directory.run_json(arguments)["unused"], json!(["affinity"]));
    }
}

#[test]
fn direction_flags_override_the_file() {
    let directory = Directory::new();
    directory.write("sym.txt", "% sym unweighted\n2 1\n3 1\n").write("plain.txt", "2 1\n3 1\n");
    directory.write_npy("ones.npy", &[4], &[1_i32; 4]).write_npy("w.npy", &[2], &[1_i32; 2]);
    for (flags, in_degrees) in [
        ("sym.txt", [0, 2, 1, 1]),
        ("sym.txt --directed", [0, 2, 0, 0]),
        ("plain.txt", [0, 2, 0, 0]),
        ("plain.txt --undirected", [0, 2, 1, 1]),
    ] {
        directory.run_text(&format!("run {SUM} --lhs ones.npy --out y.npy --graph {flags}"));
        assert_eq!(directory.read_npy::<i32>("y.npy"), in_degrees, "{flags}");
    }
    let info = directory.run_json("info sym.txt");
    assert_eq!((&info["entries"], &info["direction"]), (&json!(2), &json!("undirected")));
    directory.assert_fails(
        &format!("run {WEIGHTED_SUM} --graph sym.txt --rhs w.npy"),
        1,
        "--directed omits them",
    );
}

#[test]
fn mtx_extension_marks_a_size_line_with_any_count() {
    Directory::new().write("a.mtx", "3 4 1\n2 1 5\n3 1 7\n").assert_fails(
        "info a.mtx",
        1,
        "Matrix Market",
    );
}

#[test]
fn summary_keeps_large_and_small_values() {
    let directory = Directory::new();
    directory.write("loops.txt", "0 0\n1 1\n");
    let copy = format!("run {SUM} --graph loops.txt --lhs x.npy");
    directory.write_npy("x.npy", &[2], &[(1_i64 << 53) + 1, 2]);
    let summary = &directory.run_json(&copy)["outputs"]["out"];
    assert_eq!(
        (&summary["max"], &summary["sum"]),
        (&json!((1_i64 << 53) + 1), &json!((1_i64 << 53) + 3))
    );
    for (values, expected) in
        [([1e-9, 3e-9], "mean 2.000000e-9"), ([1e308; 2], "mean 1.000000e308")]
    {
        let text = directory.write_npy("x.npy", &[2], &values).run_text(&copy);
        assert!(text.contains(expected), "{text}");
    }
    directory.write("z.mtx", "%%MatrixMarket matrix array complex general\n1 1\n1 2\n");
    assert_eq!(
        directory.run_json("run reduce reducer=sum --input z.mtx")["outputs"]["out"]["sum_imag"],
        2.0
    );
}

#[test]
fn small_results_of_every_family_are_printed() {
    let directory = Directory::new();
    directory.write("swap.txt", "0 1\n1 0\n").write_npy(
        "x.npy",
        &[2, 2],
        &[0.1_f32, -2.0, 1e30, f32::INFINITY],
    );
    for (arguments, lines, values) in [
        (
            &*format!("graph {SUM} --graph swap.txt --lhs x.npy"),
            ["1e30   inf", " 0.1  -2.0"],
            json!([1e30, "inf", 0.1, -2.0]),
        ),
        ("reduce reducer=idxmax --axis 1 --keepdims --input x.npy", ["0", "1"], json!([0, 1])),
        (
            "elementwise op=ISINF --input x.npy",
            ["false  false", "false   true"],
            json!([false, false, false, true]),
        ),
    ] {
        let text = directory.run_text(&format!("run {arguments}"));
        assert!(
            text.trim_end().ends_with(&lines.map(|line| format!("\n{:12}{line}", "")).concat()),
            "{text}"
        );
        assert_eq!(
            directory.run_json(&format!("run {arguments}"))["outputs"]["out"]["values"],
            values
        );
    }
    let scan = |len| format!("run reduce op=scan reducer=sum dtype=c128 --shape {len}");
    let text = directory.run_text(&scan(64));
    let value_lines = Vec::from_iter(text.lines().filter(|line| line.starts_with(' ')));
    assert!(value_lines.iter().all(|line| line.len() <= 100), "{text}");
    assert_eq!(value_lines.concat().matches('i').count(), 64);
    assert_eq!(directory.run_json(&scan(65))["outputs"]["out"].get("values"), None);
}
