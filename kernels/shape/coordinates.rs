//! Coordinate iteration.

use std::iter::repeat_n;

use crate::tensor::strided::PerAxis;

/// Visits every coordinate of a shape in row-major order. Rank 0 has one, which is empty.
///
/// ```
/// let mut visited = Vec::new();
/// kernels::shape::for_each_coordinate(&[2, 2], |index| visited.push([index[0], index[1]]));
/// assert_eq!(visited, [[0, 0], [0, 1], [1, 0], [1, 1]]);
/// ```
pub fn for_each_coordinate(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let Some((&column_count, outer)) = shape.split_last() else { return visit(&[]) };
    if shape.contains(&0) {
        return;
    }
    let mut coordinate: PerAxis = repeat_n(0, shape.len()).collect();
    let coordinate = &mut coordinate[..];
    loop {
        for column in 0..column_count {
            coordinate[outer.len()] = column;
            visit(coordinate);
        }
        let has_next = |&axis: &usize| coordinate[axis] + 1 < outer[axis];
        let Some(axis) = (0..outer.len()).rfind(has_next) else { return };
        coordinate[axis] += 1;
        coordinate[axis + 1..].fill(0);
    }
}
