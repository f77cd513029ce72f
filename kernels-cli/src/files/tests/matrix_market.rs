use kernels::Complex64;

use super::*;
use crate::files::read_array;

fn add_banner(rest: &str) -> String {
    format!("%%MatrixMarket matrix {rest}")
}

#[test]
fn free_format_is_read_in_file_order() {
    let text = "\n%%MATRIXMARKET Matrix Coordinate REAL General\r\n% note\r\n\r\n 2  3 3\r\n\
                2\t3 1.5D+01\r\n\r\n1 1 -.5\r\n2 3 0";
    let expected =
        create_entries([2, 3], &[1, 0, 1], &[2, 0, 2], Some(create_vector(&[15.0, -0.5, 0.0])));
    assert_eq!(read_contents(text), Contents::Matrix(expected));
    assert_eq!(read_contents(gzip(text)), read_contents(text));
}

#[test]
fn symmetries_mirror_all_but_the_diagonal() {
    let z = Complex64::new;
    for (kind, off_diagonal, diagonal, values) in [
        ("pattern symmetric", "", "", None),
        ("real symmetric", "3", "4", Some(create_vector(&[3.0, 4.0, 3.0]))),
        ("integer skew-symmetric", "3", "0", Some(create_vector(&[3_i64, 0, -3]))),
        (
            "complex hermitian",
            "1 2",
            "4 0",
            Some(create_vector(&[z(1., 2.), z(4., 0.), z(1., -2.)])),
        ),
    ] {
        let text =
            add_banner(&format!("coordinate {kind}\n2 2 2\n2 1 {off_diagonal}\n2 2 {diagonal}\n"));
        let expected = create_entries([2, 2], &[1, 1, 0], &[0, 1, 1], values);
        assert_eq!(read_contents(text), Contents::Matrix(expected));
    }
}

#[test]
fn arrays_become_row_major() {
    for (rest, shape, values) in [
        ("general\n2 3\n1\n2\n3\n4\n5\n6", [2, 3], vec![1_i64, 3, 5, 2, 4, 6]),
        ("symmetric\n2 2\n1\n2\n3", [2, 2], vec![1, 2, 2, 3]),
        ("skew-symmetric\n3 3\n1\n2\n3", [3, 3], vec![0, -1, -2, 1, 0, -3, 2, 3, 0]),
    ] {
        let array = run_reader(read_array, add_banner(&format!("array integer {rest}")));
        assert_eq!(array, Ok(create_tensor(&shape, &values)));
    }
}

#[test]
fn pattern_with_i64_extent_is_read_only_as_sparse() {
    let text = add_banner("coordinate pattern general\n2 9000000000000 1\n1 9000000000000\n");
    let matrix = read_contents(&text);
    assert_eq!(matrix.shape(), [2, 9_000_000_000_000]);
    assert_eq!((matrix.entry_count(), matrix.dtype()), (1, kernels::DType::F64));
    assert!(run_reader(read_array, text).unwrap_err().contains("this is a sparse matrix"));
}

#[test]
fn malformed_banner_is_not_parsed_as_an_edge_list() {
    let text = "%%MatrixMarket\u{a0}matrix coordinate real general\n2 2 1\n1 1 1\n";
    assert_rejected(text, ":1: expected matrix");
}

#[test]
fn parse_errors_report_line_numbers() {
    for (rest, message) in [
        ("sparse real general\n", ":1: expected coordinate or array, found \"sparse\""),
        ("array pattern general\n1 1\n", ":1: a pattern has no values"),
        ("array real general\n", ":1: the file is truncated"),
        ("array real symmetric\n2 3\n", ":2: a matrix with a symmetry must be square"),
        ("array real symmetric\n9000000000000 9000000000000\n1\n", ":3: the file is truncated"),
        ("array integer general\n1 1\n1.5\n", ":3: expected a 64-bit integer"),
        ("array integer skew-symmetric\n2 2\n-9223372036854775808\n", ":3: the negative"),
        ("coordinate real general\n2 2 9000000000000\n1 1 1\n", ":3: the file is truncated"),
        (
            "coordinate real general\n2 2 1\n1 1 1\n\n2 2 2\n",
            ":2: the size line gives an entry count of 1, but",
        ),
        ("coordinate real general\n2 2 1\n0 1 1\n", ":3: expected a row from 1 to 2"),
        ("coordinate real general\n2 2 1\n1 3 1\n", ":3: expected a column from 1 to 2"),
        ("coordinate real general\n2 2 1\n1 1\n", ":3: expected a number, found the end"),
        ("coordinate real general\n2 2 1\n1 1 1 2\n", ":3: expected the end of the line"),
    ] {
        assert_rejected(add_banner(rest), message);
    }
}

#[test]
fn unsigned_integers_use_all_64_bits() {
    let read_values =
        |rest: &str| run_reader(read_array, add_banner(&format!("array unsigned-integer {rest}")));
    let large = [1 << 63, u64::MAX];
    assert_eq!(
        read_values(&format!("general\n2 1\n{}\n{}\n", large[0], large[1])),
        Ok(create_tensor(&[2, 1], &large))
    );
    assert_eq!(read_values("general\n1 1\n7\n"), Ok(create_tensor(&[1, 1], &[7_i64])));
    assert_eq!(
        read_values("skew-symmetric\n2 2\n7\n"),
        Ok(create_tensor(&[2, 2], &[0_i64, -7, 7, 0]))
    );
    let symmetric =
        add_banner(&format!("coordinate unsigned-integer symmetric\n2 2 1\n2 1 {}\n", u64::MAX));
    let expected = create_entries([2, 2], &[1, 0], &[0, 1], Some(create_vector(&[u64::MAX; 2])));
    assert_eq!(read_contents(symmetric), Contents::Matrix(expected));
    for rest in [
        "general\n1 1\n-1\n",
        "general\n1 1\n18446744073709551616\n",
        "skew-symmetric\n2 2\n9223372036854775808\n",
    ] {
        assert!(read_values(rest).unwrap_err().contains("64-bit integer"), "{rest}");
    }
}
