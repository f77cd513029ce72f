//! `SortedCoo` and projections, against ordered maps and dense arrays.

use std::collections::BTreeMap;

use fastrand::Rng;
use kernels::reduce::{self, Absent, Matrix, Projection, Reduce, SortedCoo, Values};
use kernels::{Dyn, Result, Tensor, View};

fn erase(ids: &[u64]) -> View<'_, Dyn> {
    View::from(ids).into_dyn()
}

fn widen(ids: &Tensor<Dyn>) -> Vec<usize> {
    match ids.downcast_slice::<i32>() {
        Ok(ids) => ids.iter().map(|&id| id as usize).collect(),
        Err(_) => ids.downcast_slice::<i64>().unwrap().iter().map(|&id| id as usize).collect(),
    }
}

/// Each entry's coordinates and input positions, in stored order.
fn list_entries(coo: &SortedCoo) -> Vec<([usize; 2], Vec<i64>)> {
    let (lines, indices) = (coo.lines.as_ref().map(widen), widen(&coo.indices));
    let mut entries = Vec::new();
    for (line, &[start, end]) in widen(&coo.offsets).array_windows().enumerate() {
        let row = lines.as_ref().map_or(line, |lines| lines[line]);
        for (position, &column) in (start..end).zip(&indices[start..end]) {
            let source = coo.sources.as_ref().map_or(position as i64, |sources| sources[position]);
            entries.push(([row, column], vec![source]));
        }
    }
    let duplicates = &coo.duplicates;
    for (index, &position) in duplicates.positions.iter().enumerate() {
        let end =
            duplicates.starts.get(index + 1).map_or(duplicates.sources.len(), |&end| end as usize);
        entries[position as usize]
            .1
            .extend(&duplicates.sources[duplicates.starts[index] as usize + 1..end]);
    }
    entries
}

#[test]
fn sorted_coo_matches_an_ordered_map() -> Result<()> {
    let mut rng = Rng::with_seed(0);
    for shape in [
        [1, 1],
        [3, 1],
        [300, 200],
        [1 << 30, 3],
        [1 << 30, 1 << 30],
        [5, 1 << 40],
        [1 << 62, 1 << 62],
    ] {
        for (len, is_sorted) in [(0, false), (1, false), (50, false), (50, true), (70_000, false)] {
            let mut coordinates =
                Vec::from_iter((0..len).map(|_| shape.map(|len| rng.usize(..len))));
            coordinates.extend_from_within(..len / 8);
            // These keys differ only in their low bits.
            coordinates.extend((0..len / 8).map(|_| shape.map(|len| rng.usize(..len.min(90)))));
            if is_sorted {
                coordinates.sort();
            }
            let mut expected = BTreeMap::<_, Vec<i64>>::new();
            for (&key, position) in coordinates.iter().zip(0..) {
                expected.entry(key).or_default().push(position);
            }
            let [rows, columns] =
                [0, 1].map(|axis| Vec::from_iter(coordinates.iter().map(|key| key[axis] as u64)));
            let coo = SortedCoo::new(shape, &erase(&rows), &erase(&columns), false)?;
            assert_eq!(coo.lines.is_some(), shape[0] >= 1 << 30);
            assert!(list_entries(&coo).into_iter().eq(expected), "{shape:?}, {len}");
        }
    }
    Ok(())
}

#[test]
fn duplicate_index_is_found_at_any_position_of_a_large_csr() -> Result<()> {
    // Rows of 0 to 4 entries, whose columns descend only from one row to the next.
    let lens = || (0..140_000).map(|row| row % 5);
    let columns = Vec::from_iter(lens().flat_map(|len| 0..len));
    let ends = lens().scan(0, |end, len| Some(std::mem::replace(end, *end + len) + len));
    let offsets = Vec::from_iter(std::iter::once(0).chain(ends));
    let build =
        |columns: &[i32]| Matrix::csr([140_000, 4], &offsets, columns, Values::Iso(1)).map(drop);
    build(&columns)?;
    for position in
        (65_530..65_545).chain([2, columns.len() - 1]).filter(|&index| columns[index] > 0)
    {
        let mut invalid = columns.clone();
        invalid[position] -= 1;
        assert!(build(&invalid).unwrap_err().to_string().contains("twice"), "{position}");
    }
    Ok(())
}

#[test]
fn projection_with_duplicates_matches_the_dense_sums() -> Result<()> {
    let mut rng = Rng::with_seed(0);
    for (shape, len) in
        [([2, 3], 6), ([2, 3], 100), ([900, 4], 7), ([40, 50], 100_000), ([3, 3], 0)]
    {
        let [mut rows, columns] =
            shape.map(|bound| Vec::from_iter((0..len).map(|_| rng.u64(..bound as u64))));
        rows.sort();
        let offsets = Vec::from_iter(
            (0..=shape[0] as u64).map(|row| rows.partition_point(|&id| id < row) as u64),
        );
        let values = Vec::from_iter((0..len).map(|_| rng.i8(..)));
        let mut expected = [vec![0_i64], vec![0; shape[0]], vec![0; shape[1]]];
        for entry in 0..len {
            for (sums, index) in expected.iter_mut().zip([0, rows[entry], columns[entry]]) {
                sums[index as usize] += i64::from(values[entry]);
            }
        }
        let transposed = [shape[1], shape[0]];
        for (projection, shape, axes, sums) in [
            (Projection::Total, shape, &[0, 1][..], &expected[0]),
            (Projection::RowOffsets(erase(&offsets)), shape, &[1], &expected[1]),
            (Projection::ColumnOffsets(erase(&offsets)), transposed, &[0], &expected[1]),
            (Projection::Rows(erase(&rows)), shape, &[1], &expected[1]),
            (Projection::Columns(erase(&columns)), shape, &[0], &expected[2]),
        ] {
            let matrix = Matrix::from_projection(shape, len, &projection)?.with_values(&values)?;
            assert_eq!(*reduce::sum(&matrix).axes(axes).run()?, **sums);
            let count = (shape[0] * shape[1] / sums.len()) as f64;
            let means = Vec::from_iter(sums.iter().map(|&sum| sum as f64 / count));
            assert_eq!(*reduce::mean(&matrix).axes(axes).run()?, means);
        }
    }
    Ok(())
}

#[test]
fn projection_of_distinct_entries_counts_the_absent_ones() -> Result<()> {
    // The rows [-3, -1], [absent, -2] and [absent, absent].
    let (rows, values) = ([0, 1, 0], [-3, -2, -1]);
    for (projection, values) in [
        (Projection::Rows(erase(&rows)), values),
        (Projection::RowOffsets(erase(&[0, 2, 3, 3])), [-3, -1, -2]),
    ] {
        let matrix = Matrix::from_projection([3, 2], 3, &projection)?.with_values(&values)?;
        assert_eq!(*reduce::max(&matrix).axis(1).run()?, [-1, 0, 0]);
        let stored = reduce::max(&matrix).axis(1).absent(Absent::Skip).run_sparse()?;
        assert!(stored.iter().eq([(0, -1), (1, -2)]));
    }
    Ok(())
}

#[test]
fn invalid_coordinates_and_calls_are_rejected() -> Result<()> {
    fn assert_rejected<T>(result: Result<T>, expected: &str) {
        let message = result.err().expect("an error").to_string();
        assert!(message.contains(expected), "{message}");
    }
    let negative = View::from(&[0, -1]).into_dyn();
    let sort = |rows, columns| SortedCoo::new([2, 1 << 40], rows, columns, false);
    let (valid, too_large) = (erase(&[0, 1]), erase(&[0, 2]));
    assert_rejected(sort(&too_large, &valid), "rows[1]: expected an index in 0..2, found 2");
    assert_rejected(sort(&valid, &negative), "found -1");

    let project = |projection| Matrix::from_projection([2, 2], 2, &projection);
    assert_rejected(project(Projection::Rows(too_large.clone())), "indices[1]");
    assert_rejected(project(Projection::Columns(erase(&[0]))), "expected 2 elements");
    assert_rejected(project(Projection::RowOffsets(erase(&[0, 3, 2]))), "2 after 3");
    assert_rejected(project(Projection::RowOffsets(erase(&[0, 1, 3]))), "2, last");
    assert_rejected(Matrix::from_projection([0, 2], 1, &Projection::Total), "shape");

    let total = project(Projection::Total)?.with_values(Values::Iso(1))?;
    assert_rejected(reduce::sum(&total).axis(0).run(), "axes");
    assert_rejected(reduce::idxmax(&total).run(), "a projection");
    assert_rejected(reduce::cumsum(&total, 0).run(), "a projection");
    let csr = Matrix::csr([2, 2], &[0, 0, 0], &[], Values::Iso(1))?;
    assert_rejected(
        reduce::reduce::<u64, _>(Reduce::IDXMAX, &csr).prepare()?.run(&total),
        "a projection",
    );
    Ok(())
}
