//! The elementwise family from the binary.

use serde_json::json;

use crate::Directory;

#[test]
fn scales_and_zero_points_are_flags() {
    let directory = Directory::new();
    directory.write_npy("a.npy", &[2], &[10i8, 20]).write_npy("b.npy", &[1], &[4i8]);
    let add = "run elementwise op=QADD --input a.npy --input b.npy --out c.npy";
    let report = directory.run_json(&format!("{add} --scale 1,0.5 --out-scale 1"));
    assert_eq!(
        (&report["tuple"]["dtype"], &report["path"]),
        (&json!("qint8"), &json!("specialized"))
    );
    assert_eq!(directory.read_npy::<i8>("c.npy"), [12, 22]);
    directory.run_text(&format!(
        "{add} out=quint8 --scale 1 --zero-point -1,0 --out-scale 2 --out-zero-point 100 --prepared"
    ));
    assert_eq!(directory.read_npy::<u8>("c.npy"), [108, 113]);
    directory.run_text(&format!("{add} --scale 1 --out-scale 4 --rounding even --clamp 0,18"));
    assert_eq!(directory.read_npy::<i8>("c.npy"), [4, 4]);
}

#[test]
fn per_channel_int4_and_bool_arrays_are_supported() {
    let directory = Directory::new();
    directory.write_npy("x.npy", &[2, 3], &[1.0f32, -2.0, 9.0, 4.0, 8.0, -40.0]).write_npy(
        "s.npy",
        &[2],
        &[0.5f32, 2.0],
    );
    directory
        .run_text("run op=CONVERT out=qint4 --input x.npy --out-scale s.npy --axis 0 --out q.npy");
    assert_eq!(directory.read_npy::<i8>("q.npy"), [2, -4, 7, 2, 4, -8]);
    directory.run_text(
        "run op=CONVERT dtype=qint4 out=f32 --input q.npy --scale s.npy --axis 0 --out y.npy",
    );
    assert_eq!(directory.read_npy::<f32>("y.npy"), [1.0, -2.0, 3.5, 4.0, 8.0, -16.0]);
    directory.run_text("run op=EQ --input x.npy --input y.npy --out same.npy");
    assert_eq!(directory.read_npy::<bool>("same.npy"), [true, true, false, true, true, false]);
}

#[test]
fn files_keep_their_dtypes_and_numbers_are_scalars() {
    let directory = Directory::new();
    directory.write_npy("a.npy", &[2], &[i64::MAX, -7]).write_npy("b.npy", &[2], &[1u8, 200]);
    directory.write_npy("c.npy", &[2], &[-1i8, 100]).write_npy("s.npy", &[2], &[0.5f32, 10.0]);
    directory.run_text("run op=QFLOOR_DIV --input a.npy --input -2 --out y.npy");
    assert_eq!(directory.read_npy::<i64>("y.npy"), [i64::MIN / 2, 3]);
    directory.run_text("run op=QADD --input b.npy --input c.npy --out y.npy");
    assert_eq!(directory.read_npy::<i16>("y.npy"), [0, 300]);
    directory.run_text("run op=QSUB --input 0.5 --input b.npy --out y.npy");
    assert_eq!(directory.read_npy::<f64>("y.npy"), [-0.5, -199.5]);
    directory.run_text("run op=QADD --input c.npy --input b.npy --scale 1,0.1 --out y.npy");
    assert_eq!(directory.read_npy::<i8>("y.npy"), [-1, 120]);
    directory.write_npy("x.npy", &[3], &[1.0f64, 2.0, 30.0]);
    directory.run_text("run op=CONVERT out=quint16 --input x.npy --out-scale s.npy --axis -1 --block-size 2 --out y.npy");
    assert_eq!(directory.read_npy::<u16>("y.npy"), [2, 4, 3]);
}

#[test]
fn every_mode_runs_on_generated_data() {
    let directory = Directory::new();
    for mode in kernels::elementwise::Mode::all() {
        let report = directory.run_json(&format!("run elementwise op={mode:?} --shape 3,5"));
        assert_eq!(report["outputs"]["out"]["shape"], json!([3, 5]), "{mode:?}");
    }
}

#[test]
fn list_explain_and_bench_support_elementwise() {
    let directory = Directory::new();
    assert!(directory.run_text("list op=QADD dtype=qint8 out=quint8").contains("QADD"));
    assert_eq!(directory.run_json("explain op=qadd dtype=qint8")["path"], "specialized");
    assert_eq!(directory.run_json("explain op=QADD dtype=qint8 out=f16")["path"], "generic");
    let times = directory.run_json("bench op=QMUL dtype=quint8 --shape 4096 --milliseconds 1");
    assert!(times["specialized"]["seconds"].is_f64() && times["generic"]["seconds"].is_f64());
}

#[test]
fn invalid_arguments_are_reported() {
    let directory = Directory::new();
    directory.write_npy("a.npy", &[2], &[10i8, 20]);
    for (arguments, message) in [
        ("op=QABS dtype=qint8 --input a.npy", "--scale is required for qint8 files"),
        ("op=QABS --input a.npy --scale -1", "a scale that is finite and positive, found -1"),
        ("op=QABS --input a.npy --scale 1 --zero-point 300", "a zero point in -128..=127"),
        ("op=QABS --input a.npy --scale 1 --zero-point 0.5", "a 32-bit integer, found 0.5"),
        ("op=QABS --input a.npy --input a.npy", "--input: expected at most 1 for QABS, found 2"),
        ("op=QABS dtype=qint4 --input a.npy --scale 1", "qint4 values in -8..=7, found 10"),
        ("op=QABS dtype=f32 --input a.npy", "a.npy: expected dtype f32, found i8"),
        ("op=QADD --input a.npy --input 128", "a scalar that is a value of i8, found 128"),
        ("op=QABS dtype=f32 --scale 1", "f32 takes no scale or zero point"),
        ("op=QABS --shape 3 --shape 4", "--shape: expected at most 1 for QABS, found 2"),
        ("op=QABS --scale O.5", "expected a number or a .npy file: O.5"),
        ("op=QADD --scale 1,2,3", "--scale: expected 1 or 2 for QADD, found 3"),
        ("op=ROUND_SHR_SATURATE_IXxI8xI8 --input a.npy --input a.npy", "shift: expected 0..=7"),
    ] {
        directory.assert_fails(&format!("run elementwise {arguments}"), 1, message);
    }
}
