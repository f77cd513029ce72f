//! A program that defines an op and a reducer and wraps `kernels_cli::main`. Without `run` as its
//! first argument it tests itself.

use std::fs::{self, File};
use std::process::{Command, ExitCode};

use serde_json::Value;

kernels::ops! {
    AddTwice {
        value: |a, b| a + b + b,
        grad_lhs: |g| g,
        grad_rhs: |g| g + g,
    }
}

kernels::reducers! {
    Norm {
        identity: 0.0,
        combine: |x, y| (x * x + y * y).sqrt(),
        grad: |g, value, result| g * value / result,
    }
}

fn main() -> ExitCode {
    if std::env::args().nth(1).is_some_and(|command| command == "run") {
        return kernels_cli::main();
    }
    let directory = tempfile::tempdir().unwrap();
    let matrix = "%%MatrixMarket matrix coordinate real general\n1 2 2\n1 1 3\n1 2 4\n";
    fs::write(directory.path().join("a.mtx"), matrix).unwrap();
    for (arguments, expected) in [
        ("graph op=copy_rhs selectors=edge --graph a.mtx", 5.0),
        ("graph op=add_twice selectors=edge,edge --graph a.mtx", 15.0),
        ("graph op=scatter --graph a.mtx", 5.0),
        ("graph op=segment_reduce --graph a.mtx", 5.0),
        ("reduce --input a.mtx", 5.0),
    ] {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(format!("run {arguments} reducer=norm --out y.npy --json").split(' '))
            .current_dir(&directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{arguments}: {output:?}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["tuple"]["reducer"], "norm", "{arguments}");
        let result = npyz::NpyFile::new(File::open(directory.path().join("y.npy")).unwrap());
        assert_eq!(result.unwrap().into_vec::<f64>().unwrap(), [expected], "{arguments}");
    }
    ExitCode::SUCCESS
}
