use kernels::{Complex32, DType, bf16, f16};

use super::*;
use crate::files::{read_array, write_npy};

fn create_dense<T: Element>(shape: &[usize], values: Vec<T>) -> Contents {
    Contents::Dense(create_tensor(shape, &values))
}

#[test]
fn fortran_order_becomes_row_major() {
    let file = encode_npy("|u1", "True", "(2, 3, 2)", &[0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
    assert_eq!(read_contents(file), create_dense(&[2, 3, 2], (0..12).collect::<Vec<u8>>()));
}

#[test]
fn big_endian_numbers_are_swapped() {
    let integers = encode_npy(">i2", "False", "(2,)", &[1, 2, 255, 254]);
    assert_eq!(read_contents(integers), create_dense(&[2], vec![258_i16, -2]));
    let complex = encode_npy(">c8", "False", "()", &[1_f32, 2.0].map(f32::to_be_bytes).concat());
    assert_eq!(read_contents(complex), create_dense(&[], vec![Complex32::new(1.0, 2.0)]));
}

#[test]
fn nonzero_bool_bytes_become_true() {
    let tensor = run_reader(read_array, encode_npy("|b1", "False", "(3,)", &[0, 2, 255])).unwrap();
    assert_eq!((tensor.dtype(), tensor.as_bytes()), (DType::Bool, &[0, 1, 1][..]));
}

#[test]
fn non_numpy_header_syntax_is_accepted() {
    for header in [
        r#"{"shape": (1, 2), "fortran_order": False, "descr": "|u1"}"#,
        "{'descr':'u1','shape':(1L,2L,),'fortran_order':False}  \n",
    ] {
        let file = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &[5, 7]];
        assert_eq!(read_contents(file.concat()), create_dense(&[1, 2], vec![5_u8, 7]));
    }
}

#[test]
fn invalid_headers_are_rejected() {
    for (descr, shape, message) in [
        ("<f4", "(1000000000000000,)", ": the file is truncated"),
        ("<f4", "(9000000000000, 9000000000000)", ": shape [9000000000000, 9000000000000] is"),
        (
            "<f4",
            "(0, 9000000000000, 9000000000000)",
            ": shape [0, 9000000000000, 9000000000000] is",
        ),
        ("<f4", "(1,)", ": there is more data"),
        ("<f4", "(-1,)", ": the header"),
        ("<b2", "(4,)", ": dtype \"<b2\" is not supported"),
        ("|q1", "(8,)", ": dtype \"|q1\" is not supported"),
        ("|O", "(1,)", ": dtype \"|O\" is not supported"),
    ] {
        assert_rejected(encode_npy(descr, "False", shape, &[0; 8]), message);
        assert_rejected(gzip(encode_npy(descr, "False", shape, &[0; 8])), message);
    }
    assert_rejected(encode_npy("<f4", "False", &"{".repeat(9000), &[]), ": the header");
    let axes = format!("({})", "1,".repeat(65));
    assert_rejected(encode_npy("|u1", "True", &axes, &[0]), ": a .npy file has at most 64 axes");
    assert_rejected(b"\x93NUMPY\x02\x00\xff\xff\xff\xff", ": the header claims");
}

#[test]
fn arrays_round_trip() {
    fn write_and_read<T: Element>(shape: &[usize], values: &[T]) -> Contents {
        let mut bytes = Vec::new();
        write_npy(&mut bytes, &create_tensor(shape, values)).unwrap();
        assert!(read_contents(gzip(&bytes)) == read_contents(&bytes));
        read_contents(bytes)
    }
    let multi_chunk: Vec<i64> = (0..600_000).collect();
    assert!(
        write_and_read(&[3, 200_000], &multi_chunk) == create_dense(&[3, 200_000], multi_chunk)
    );
    let z = Complex32::new(1.0, -2.0);
    assert_eq!(write_and_read(&[2, 1], &[z, -z]), create_dense(&[2, 1], vec![z, -z]));
    assert_eq!(write_and_read(&[], &[f16::PI]), create_dense(&[], vec![f16::PI]));
    assert_eq!(write_and_read(&[1], &[bf16::NEG_ONE]), create_dense(&[1], vec![-1.0_f32]));
    assert_eq!(write_and_read::<f64>(&[0, 3], &[]), create_dense(&[0, 3], Vec::<f64>::new()));
    assert_eq!(write_and_read(&[2], &[true, false]), create_dense(&[2], vec![true, false]));
    assert!(write_npy(&mut Vec::new(), &create_tensor(&[1; 65], &[1.0])).is_err());
}
