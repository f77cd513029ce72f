//! The binary's reduce family, on files.

use crate::{Directory, encode_npy};

/// The rows [-3, absent, -1], nothing, and [4, absent, 8], with the 8 in two parts.
const MATRIX: &str = "%%MatrixMarket matrix coordinate real general
3 3 5\n3 3 5\n1 1 -3\n1 3 -1\n3 1 4\n3 3 3\n";
const HUGE: &str = "%%MatrixMarket matrix coordinate integer general
1152921504606846976 1152921504606846976 2\n1152921504606846976 1 5\n3 1 7\n";

fn create_directory() -> Directory {
    let directory = Directory::new();
    directory.write("a.mtx", MATRIX).write("huge.mtx", HUGE);
    directory
}

impl Directory {
    fn run_last_line(&self, arguments: &str) -> String {
        self.run_text(arguments).lines().last().unwrap().to_owned()
    }

    fn run_and_read<T: npyz::Deserialize>(&self, arguments: &str, name: &str) -> Vec<T> {
        self.run_text(&format!("run reduce {arguments} --out y.npy"));
        self.read_npy(name)
    }
}

#[test]
fn a_scalar_is_the_last_line() {
    let directory = create_directory();
    for (fields, expected) in [
        ("reducer=sum", "8"),
        ("reducer=prod", "0"),
        ("reducer=times", "96"),
        ("reducer=mean --absent skip", "2"),
        ("reducer=idxmax", "8"),
        ("reducer=land", "true"),
        ("reducer=plus compute=u8", "12"),
    ] {
        assert_eq!(
            directory.run_last_line(&format!("run reduce {fields} --input a.mtx")),
            expected
        );
    }
}

#[test]
fn vectors_and_scans_are_saved() {
    let directory = create_directory();
    let floats = |arguments| directory.run_and_read::<f64>(arguments, "y.npy");
    assert_eq!(floats("reducer=max --input a.mtx --axis 1"), [0.0, 0.0, 8.0]);
    assert_eq!(
        floats("reducer=max --input a.mtx --axis -1 --absent skip"),
        [-1.0, f64::NEG_INFINITY, 8.0]
    );
    assert_eq!(floats("op=scan reducer=sum --input a.mtx")[6..], [1.0, 0.0, 7.0]);
    assert_eq!(floats("reducer=min --input y.npy --axis 0"), [-3.0, 0.0, -1.0]);

    let huge = "reducer=sum --input huge.mtx --axis 1";
    assert_eq!(directory.run_and_read::<u64>(huge, "y.indices.npy"), [2, (1 << 60) - 1]);
    assert_eq!(directory.run_and_read::<i64>(huge, "y.out.npy"), [7, 5]);
    directory.write("tall.mtx", &HUGE.replace("1152921504606846976", "2000000000"));
    assert_eq!(
        directory.run_and_read::<u64>(&huge.replace("huge", "tall"), "y.indices.npy"),
        [2, 1_999_999_999]
    );
}

#[test]
fn unsorted_duplicates_are_summed_for_any_shape() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (height, width) in [(1, 9), (40, 30), (5000, 3)] {
        let mut dense = vec![0_i64; height * width];
        let mut text =
            format!("%%MatrixMarket matrix coordinate integer general\n{height} {width} 2000\n");
        for _ in 0..2000 {
            let (row, column, value) = (rng.usize(..height), rng.usize(..width), rng.i64(-9..9));
            dense[row * width + column] += value;
            text += &format!("{} {} {value}\n", row + 1, column + 1);
        }
        let expected: Vec<i64> =
            dense.chunks(width).map(|row| *row.iter().max().unwrap()).collect();
        for format in ["sparse", "hypersparse"] {
            let fields = format!("reducer=max format={format} --input a.mtx --axis 1");
            assert_eq!(
                Directory::new().write("a.mtx", &text).run_and_read::<i64>(&fields, "y.npy"),
                expected
            );
        }
    }
}

#[test]
fn linear_reducers_read_unsorted_entries() {
    let directory = create_directory();
    for (arguments, expected) in [
        ("reducer=sum --axis 0", [1.0, 0.0, 7.0]),
        ("reducer=plus --axis -1", [-4.0, 0.0, 12.0]),
        ("reducer=mean --axis 1", [-4.0 / 3.0, 0.0, 4.0]),
    ] {
        let arguments = format!("{arguments} --input a.mtx");
        assert_eq!(directory.run_and_read::<f64>(&arguments, "y.npy"), expected);
        assert!(
            directory
                .run_text(&format!("run reduce {arguments}"))
                .contains("5 entries in file order")
        );
    }
    // The duplicates are one entry of the count.
    let skipping = "reducer=mean --absent skip --axis 0 --input a.mtx";
    assert_eq!(directory.run_and_read::<f64>(skipping, "y.npy")[2], 3.5);
}

#[test]
fn every_format_can_be_generated_and_timed() {
    for format in ["dense", "bitmap", "sparse", "hypersparse"] {
        let fields = format!("reducer=var format={format} --shape 40,50 --axis 0 --milliseconds 1");
        assert!(
            Directory::new().run_last_line(&format!("bench reduce {fields}")).contains("ceiling")
        );
    }
}

#[test]
fn invalid_arguments_are_reported() {
    let directory = create_directory();
    directory.write("table.csv", "0,1,3\n1,2,4\n");
    for (fields, message) in [
        ("reducer=sum --input a.mtx --axis 2", "one of the input's 2 axes"),
        ("reducer=sum --input table.csv", "this is an edge list or a table"),
        ("reducer=sum absent=skip --absent zero --input a.mtx", "disagree"),
        ("reducer=sum dtype=f32 --input a.mtx", "expected dtype f32, found f64"),
        ("reducer=sum format=bitmap --shape 5", "two axes"),
        ("op=scan reducer=sum --input huge.mtx", "cannot allocate"),
    ] {
        directory.assert_fails(&format!("run reduce {fields}"), 1, message);
    }
    directory.assert_fails("run reduce --input a.mtx", 2, "missing field `reducer`");
    directory.assert_fails("run reduce reducer=bor --input a.mtx", 2, "not `f64`");
}

/// Writes `a.npz`, whose entries are all in the first element.
fn write_duplicates<T: npyz::AutoSerialize>(directory: &Directory, values: &[T]) {
    let nnz = values.len() as u64;
    let arrays = [
        ("shape", encode_npy(&[2], &[2, 3])),
        ("coords", encode_npy(&[2, nnz], &vec![0_u8; 2 * values.len()])),
        ("data", encode_npy(&[nnz], values)),
    ];
    directory.write_npz("a.npz", &arrays);
}

#[test]
fn duplicates_are_not_added_in_the_input_dtype() {
    let (directory, sum) = (Directory::new(), "run reduce reducer=sum --input a.npz");
    write_duplicates(&directory, &vec![0.1_f32; 500_000]);
    assert_eq!(directory.run_last_line(sum), "50000");
    write_duplicates(&directory, &[1_u8; 300]);
    assert_eq!(directory.run_last_line(&format!("{sum} dtype=u8")), "300");
    assert_eq!(directory.run_last_line("run reduce reducer=max --input a.npz"), "300");
    write_duplicates(&directory, &[i8::MIN; 2]);
    assert_eq!(directory.run_last_line(sum), "-256");
    write_duplicates(&directory, &[2_f32.powi(127); 2]);
    assert_eq!(directory.run_last_line(sum), 2_f64.powi(128).to_string());
    write_duplicates(&directory, &[i64::MAX, i64::MAX, -i64::MAX]);
    assert_eq!(directory.run_last_line(sum), i64::MAX.to_string());
    write_duplicates(&directory, &[u64::MAX, 1]);
    directory.assert_fails(sum, 1, "duplicate entries overflows u64");
}

#[test]
fn sparse_array_of_any_rank_matches_its_dense_form() {
    let directory = Directory::new();
    let mut dense = [0_i64; 24];
    [dense[1], dense[11], dense[18]] = [5, -7, 9];
    let arrays = [
        ("shape", encode_npy(&[3], &[2, 3, 4])),
        ("coords", encode_npy(&[3, 3], &[1, 0, 0, 1, 0, 2, 2, 1, 3])),
        ("data", encode_npy(&[3], &[9_i64, 5, -7])),
    ];
    directory.write_npy("a.npy", &[2, 3, 4], &dense).write_npz("a.npz", &arrays);
    for arguments in [
        "reducer=sum",
        "reducer=sum --axis 1",
        "reducer=idxmax --axis 2,0 --keepdims",
        "reducer=minmax --axis -1",
        "op=scan reducer=sum",
        "op=scan reducer=max --axis 1",
    ] {
        let [actual, expected] = ["a.npz", "a.npy"].map(|input| {
            directory.run_text(&format!("run reduce {arguments} --input {input} --out y.npy"));
            std::fs::read(directory.0.path().join("y.npy")).unwrap()
        });
        assert_eq!(actual, expected, "{arguments}");
    }
    directory.assert_fails(
        "run reduce reducer=sum --input a.npz --axis 3",
        1,
        "the input's 3 axes",
    );
}
