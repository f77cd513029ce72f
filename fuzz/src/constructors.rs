//! Fuzzes the library's validating constructors: each must accept exactly what a reference check
//! accepts, and a sum over the accepted input must be correct.

use arbitrary::{Result, Unstructured};
use kernels::graph::{self, Graph, MAX_COUNT, Segments, src};
use kernels::reduce::{self, Compressed, Matrix, Order};
use kernels::{Tensor, View, ViewMut};

/// Larger inputs are validated but not summed.
const MAX_COMPUTED_SIZE: usize = 256;

/// Usually a small number, otherwise one near a power of two or its negation.
pub fn generate_number(input: &mut Unstructured) -> Result<i64> {
    Ok(match input.arbitrary::<u8>()? {
        small @ ..208 => (small % 16).into(),
        negative @ ..224 => i64::from(negative) - 224,
        other => {
            let power = 1_i64 << input.choose(&[8, 16, 31, 32, 60, 62, 63])?;
            let near = power.wrapping_add(i64::from(other % 4) - 2);
            if other < 240 { near } else { near.wrapping_neg() }
        }
    })
}

fn generate_numbers(input: &mut Unstructured, max_count: usize) -> Result<Vec<i64>> {
    (0..input.int_in_range(0..=max_count)?).map(|_| generate_number(input)).collect()
}

/// `with_index!(input, [lists] => body)` evaluates `body` with `lists` as i32 or as i64 vectors.
macro_rules! with_index {
    ($input:ident, [$($list:ident),*] => $body:expr) => {{
        let is_i32: bool = $input.arbitrary()?;
        $(let $list = generate_numbers(&mut $input, 24)?;)*
        if is_i32 {
            $(let $list: Vec<i32> = $list.iter().map(|&value| value as i32).collect();)*
            $body
        } else {
            $body
        }
    }};
}

fn to_i64<I: Copy + Into<i64>>(ids: &[I]) -> Vec<i64> {
    ids.iter().map(|&id| id.into()).collect()
}

fn are_below(ids: &[i64], bound: usize) -> bool {
    ids.iter().all(|&id| usize::try_from(id).is_ok_and(|id| id < bound))
}

/// The segment id of each of `len` entries, or `None` if `offsets` is invalid.
fn expand_offsets(offsets: &[i64], len: usize) -> Option<Vec<i64>> {
    let is_valid =
        offsets.first() == Some(&0) && offsets.last() == Some(&(len as i64)) && offsets.is_sorted();
    let segment_id = |entry| offsets.partition_point(|&start| start <= entry) as i64 - 1;
    is_valid.then(|| (0..len as i64).map(segment_id).collect())
}

fn create_sequence(len: usize) -> Vec<f64> {
    (1..=len).map(|value| value as f64).collect()
}

fn scatter_sum(count: usize, groups: &[i64], values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0; count];
    groups.iter().zip(values).for_each(|(&group, value)| sums[group as usize] += value);
    sums
}

pub fn graph(mut input: Unstructured) -> Result<()> {
    let (kind, m, n) =
        (input.int_in_range(0..=2)?, generate_number(&mut input)?, generate_number(&mut input)?);
    let (m, n) = (m as usize, n as usize);
    with_index!(input, [a, b] => {
        let (expanded, row_count) = (expand_offsets(&to_i64(&a), b.len()), a.len().saturating_sub(1));
        let (built, endpoints, counts) = match kind {
            0 => (Graph::from_edges(&a, &b, m, n), Some((to_i64(&a), to_i64(&b))), [m, n]),
            1 => (Graph::from_csr(&a, &b, m), expanded.map(|major_ids| (to_i64(&b), major_ids)), [m, row_count]),
            _ => (Graph::from_csc(&a, &b, n), expanded.map(|major_ids| (major_ids, to_i64(&b))), [row_count, n]),
        };
        check_graph(built.ok(), endpoints, counts);
    });
    Ok(())
}

fn check_graph(built: Option<Graph>, endpoints: Option<(Vec<i64>, Vec<i64>)>, [m, n]: [usize; 2]) {
    let endpoints = endpoints.filter(|(from, to)| {
        from.len() == to.len() && are_below(from, m) && are_below(to, n) && m.max(n) <= MAX_COUNT
    });
    assert_eq!(built.is_some(), endpoints.is_some());
    if let Some((graph, (from, to))) =
        built.zip(endpoints).filter(|_| m.max(n) <= MAX_COMPUTED_SIZE)
    {
        let expected = scatter_sum(n, &to, from.iter().map(|&node| node as f64 + 1.0));
        graph.presort().unwrap();
        assert_eq!(*graph.sum(src(&create_sequence(m))).run().unwrap(), expected);
    }
}

pub fn segments(mut input: Unstructured) -> Result<()> {
    let (kind, count) = (input.int_in_range(0..=2)?, generate_number(&mut input)? as usize);
    with_index!(input, [list] => {
        let ids = to_i64(&list);
        let (built, offsets) = match kind {
            0 => (Segments::from_index(&list, count), None),
            1 => (Segments::from_offsets(&list), Some(ids.clone())),
            _ => {
                let total = |end| ids[..end].iter().fold(0_i64, |sum, &length| sum.saturating_add(length));
                (Segments::from_lengths(&list), Some((0..=ids.len()).map(total).collect()))
            }
        };
        check_segments(built.ok(), offsets, ids, count);
    });
    Ok(())
}

fn check_segments(built: Option<Segments>, offsets: Option<Vec<i64>>, ids: Vec<i64>, count: usize) {
    let is_valid = match &offsets {
        Some(all) => all.first() == Some(&0) && all.is_sorted() && are_below(all, MAX_COUNT + 1),
        None => count <= MAX_COUNT && are_below(&ids, count),
    };
    assert_eq!(built.is_some(), is_valid);
    if let Some(segments) =
        built.filter(|segments| segments.rows().max(segments.count()) <= MAX_COMPUTED_SIZE)
    {
        let groups =
            offsets.map_or(ids, |offsets| expand_offsets(&offsets, segments.rows()).unwrap());
        let x = create_sequence(groups.len());
        let actual = graph::scatter(&segments, graph::Reduce::SUM, &x).run().unwrap();
        assert_eq!(*actual, scatter_sum(segments.count(), &groups, x));
    }
}

pub fn matrix(mut input: Unstructured) -> Result<()> {
    let extents = [generate_number(&mut input)? as usize, generate_number(&mut input)? as usize];
    let (is_by_row, is_hypersparse, is_bitmap): (bool, bool, u8) = input.arbitrary()?;
    let (order, shape) = if is_by_row {
        (Order::ByRow, extents)
    } else {
        (Order::ByColumn, [extents[1], extents[0]])
    };
    if is_bitmap == 1 {
        let bitmap = input.take_rest();
        let values = create_sequence(bitmap.len());
        if let Ok(matrix) = Matrix::bitmap(shape, order, bitmap, &values) {
            assert_eq!(shape[0].checked_mul(shape[1]), Some(bitmap.len()));
            let stored = bitmap
                .iter()
                .zip(&values)
                .filter(|element| *element.0 != 0)
                .map(|element| element.1);
            assert_eq!(reduce::sum(&matrix).run_scalar(), Ok(stored.sum()));
        }
        return Ok(());
    }
    let zombies = generate_number(&mut input)? as usize;
    with_index!(input, [lines, offsets, indices] => {
        let (lines, values) = (is_hypersparse.then_some(&lines[..]), create_sequence(indices.len()));
        let arrays = Compressed { lines, offsets: &offsets, indices: &indices, zombies };
        let Ok(matrix) = Matrix::compressed(shape, order, arrays, &values) else { return Ok(()) };
        let segment_ids = expand_offsets(&to_i64(&offsets), indices.len()).unwrap();
        let major = |&segment_id: &i64| lines.map_or(segment_id, |lines| to_i64(lines)[segment_id as usize]);
        let entries = segment_ids.iter().map(major).zip(to_i64(&indices)).zip(values.iter().copied());
        check_matrix(&matrix, is_by_row, entries.filter(|entry| entry.0.1 >= 0).collect());
    });
    Ok(())
}

/// Each of `entries` is `((major index, minor index), value)`.
fn check_matrix(matrix: &Matrix<f64>, is_by_row: bool, entries: Vec<((i64, i64), f64)>) {
    assert_eq!(matrix.entries(), entries.len() as u128);
    assert_eq!(reduce::sum(matrix).run_scalar(), Ok(entries.iter().map(|entry| entry.1).sum()));
    for axis in [0, 1] {
        let mut expected = std::collections::BTreeMap::new();
        for &((major, index), value) in &entries {
            let output_index = if is_by_row == (axis == 1) { major } else { index } as usize;
            assert!(output_index < matrix.shape()[1 - axis]);
            *expected.entry(output_index).or_insert(0.0) += value;
        }
        let actual = reduce::sum(matrix).axis(axis as isize).run_sparse().unwrap();
        assert!(actual.iter().eq(expected));
    }
}

pub fn view(mut input: Unstructured) -> Result<()> {
    let mut data = create_sequence(input.int_in_range(0..=200)?);
    let offset = generate_number(&mut input)? as usize;
    let shape: Vec<usize> =
        generate_numbers(&mut input, 5)?.iter().map(|&extent| extent as usize).collect();
    let strides = shape.iter().map(|_| Ok(generate_number(&mut input)? as isize));
    let strides = strides.collect::<Result<Vec<_>>>()?;
    _ = (View::new(&data, &shape), View::with_row_stride(&data, &shape, offset));
    let can_write = ViewMut::strided(&mut data, &shape, &strides, offset).is_ok();
    let view = View::strided(&data, &shape, &strides, offset);

    let len = shape.iter().try_fold(1_usize, |len, &extent| len.checked_mul(extent));
    let Some(len) = len.filter(|&len| len <= MAX_COMPUTED_SIZE && (len > 0 || view.is_ok())) else {
        return Ok(());
    };
    let get_element = |mut position: usize| {
        let mut address = offset as i128;
        for (&extent, &stride) in shape.iter().zip(&strides).rev() {
            address += (position % extent) as i128 * stride as i128;
            position /= extent;
        }
        data.get(usize::try_from(address).ok()?).copied()
    };
    let expected: Option<Vec<f64>> = (0..len).map(get_element).collect();
    assert_eq!(view.is_ok(), expected.is_some());
    if let Some((view, mut expected)) = view.ok().zip(expected) {
        assert_eq!(*Tensor::from_view(&view).unwrap(), expected);
        assert_eq!(reduce::sum(&view).run_scalar(), Ok(expected.iter().sum()));
        expected.sort_by(f64::total_cmp);
        assert!(!can_write || expected.windows(2).all(|pair| pair[0] != pair[1]));
    }
    Ok(())
}
