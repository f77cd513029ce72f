use super::*;
use crate::files::gather_rows;

#[test]
fn gather_rows_copies_whole_rows() {
    let source = create_tensor(&[3, 2], &[1_i16, 2, 3, 4, 5, 6]);
    let gathered = gather_rows(&source, 4, &|row| [2, 0, 2, 1][row]).unwrap();
    assert_eq!(gathered, create_tensor(&[4, 2], &[5_i16, 6, 1, 2, 5, 6, 3, 4]));
}

#[test]
fn gather_rows_accepts_empty_rows() {
    let gathered = gather_rows(&create_tensor::<f32>(&[3, 0], &[]), 2, &|row| row).unwrap();
    assert_eq!(gathered, create_tensor::<f32>(&[2, 0], &[]));
}
