//! A sort that is compiled once. Each instantiation of the standard library's is thousands of lines
//! of LLVM IR.

/// The indices below `len` in ascending order of `get_key`. Indices with equal keys keep their order.
pub fn argsort(len: usize, get_key: &dyn Fn(usize) -> u64) -> Vec<usize> {
    let mut pairs: Vec<_> = (0..len).map(|index| (get_key(index), index)).collect();
    pairs.sort_unstable();
    pairs.into_iter().map(|(_, index)| index).collect()
}

#[test]
fn argsort_is_stable() {
    assert_eq!(argsort(5, &|index| [7, 2, 7, 0, 2][index]), [3, 1, 4, 0, 2]);
}
