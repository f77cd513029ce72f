//! Graphs that are large or dense enough to take size-dependent code paths.

use fastrand::Rng;
use kernels::Path;
use kernels::graph::{Graph, Reduce, Segments, dst, segment_reduce, src};
use kernels::{Result, Tensor};

use crate::guarded::Guarded;
use crate::test_case::{EdgeList, TestCase};
use crate::tuples::list_paths;

fn check(selection: &str, degrees: &[usize], source_count: usize, features: &[usize]) {
    let key = selection.parse().unwrap();
    let edges = EdgeList::with_degrees(source_count, degrees, &mut Rng::with_seed(11));
    TestCase::new(key, edges, [features; 2], 12).check(list_paths(key));
}

#[test]
fn many_split_rows_match_the_oracle() {
    check("op=copy_lhs selectors=src reducer=mean index=i32 dtype=f32", &[1030; 70], 9, &[2]);
}

#[test]
fn max_backward_matches_oracle_on_dense_graph() {
    for (dtype, width) in [("f32", 19), ("f64", 8)] {
        let selection =
            format!("op=copy_lhs selectors=src reducer=max mode=grad_lhs index=i32 dtype={dtype}");
        check(&selection, &[100, 0, 70, 90], 7, &[width]);
    }
}

#[test]
fn segment_sum_handles_long_runs_of_empty_rows() -> Result<()> {
    let offsets = Vec::from_iter((0..=9000i64).map(|row| row / 4000));
    let segments = Segments::from_offsets(&offsets)?;
    let out = segment_reduce(&segments, Reduce::SUM, &[3u8, 4]).run()?;
    let filled = out.iter().enumerate().filter(|(_, sum)| **sum != 0);
    assert!(filled.eq([(3999, &3), (7999, &4)]));
    Ok(())
}

#[test]
fn sddmm_on_large_features_preserves_edge_order() -> Result<()> {
    const WIDTH: usize = 100;
    let mut rng = Rng::with_seed(13);
    let edges = EdgeList::with_degrees(3000, &[2; 3000], &mut rng);
    let graph = Graph::from_edges(&edges.src, &edges.dst, 3000, 3000)?;
    let x = Tensor::from_fn(&[3000, WIDTH], |_| f32::from(rng.i8(..)))?;
    let row = |node: usize| x[node * WIDTH..][..WIDTH].iter();
    let expected = graph.edges()?.map(|(u, v)| row(u).zip(row(v)).map(|(a, b)| a * b).sum::<f32>());
    assert_eq!(*graph.per_edge(src(&x).dot(dst(&x))).run()?, Vec::from_iter(expected));
    Ok(())
}

#[test]
fn long_dot_products_match_the_oracle() {
    // Several subtotals in each head, for edge counts around the loop's batch size.
    for degrees in [&[1][..], &[3], &[2, 0, 3]] {
        check("op=dot selectors=src,dst reducer=none index=i32 dtype=f32", degrees, 2, &[2, 9001]);
    }
}

#[test]
fn dot_product_of_negative_zeros_is_positive_zero() -> Result<()> {
    let graph = Graph::from_edges(&[0u32], &[0], 1, 1)?;
    for head_len in [2, 3, 4, 8, 16, 20] {
        let [x, y] = [0f32, -1.0].map(|value| Tensor::from_fn(&[1, 16, head_len], |_| value));
        let out = graph.per_edge(src(&x?).dot(dst(&y?))).run()?;
        assert!(out.iter().all(|sum| sum.to_bits() == 0), "{head_len}");
    }
    Ok(())
}

#[test]
fn softmax_matches_the_oracle_at_each_fused_width() {
    let degrees = [1, 0, 2, 3, 4, 5, 8, 9, 16, 17, 0, 33, 1100, 7];
    for (width, mode) in (1..=17).flat_map(|width| [(width, "forward"), (width, "grad_lhs")]) {
        let selection = format!("op=edge_softmax selectors=dst index=i32 dtype=f32 mode={mode}");
        check(&selection, &degrees, 3, &[width]);
    }
}

#[test]
fn prefetch_does_not_read_past_index_array() -> Result<()> {
    let mut rng = Rng::with_seed(14);
    // Features that exceed the LLC, and features that fit in it.
    for (source_count, width) in [(1 << 18, 16), (1 << 12, 64)] {
        let ids = Vec::from_iter((0..1030).map(|_| rng.u32(..source_count as u32)));
        let ids = Guarded::ending_at_page(&ids);
        let graph = Graph::from_csr(&[0u32, 1020, 1030], &ids, source_count)?;
        let x = Tensor::from_fn(&[source_count, width], |_| 1f32)?;
        let sum = graph.sum(src(&x));
        assert_eq!(*sum.run()?, [vec![1020.0; width], vec![10.0; width]].concat());
        assert_eq!(sum.run()?, sum.force(Path::Generic).run()?);
        let y = Tensor::from_fn(&[2, width], |_| 2f32)?;
        assert_eq!(*graph.per_edge(src(&x).dot(dst(&y))).run()?, [2.0 * width as f32; 1030]);
    }
    Ok(())
}
