//! Checks that NVRTC compiles every template, op, reducer and dtype.

use kernels::cuda::{self, Tensor};
use kernels::graph::{Graph, dst, src};
use kernels::registry::Key;

use super::list_valid_tuples;
use crate::harness;

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_template_and_op() {
    let tuples = [
        "op=add selectors=src,edge reducer=mean dtype=f16",
        "op=sub selectors=src,dst reducer=none dtype=f64 mode=grad_both",
        "op=mul selectors=src,edge reducer=sum dtype=f32 mode=grad_both",
        "op=div selectors=dst,src reducer=min dtype=bf16 mode=grad_both",
        "op=dot selectors=src,dst reducer=none dtype=f16",
        "op=copy_lhs selectors=src reducer=max dtype=f32",
        "op=copy_rhs selectors=edge reducer=prod dtype=f64 mode=grad_rhs",
        "op=squared_distance selectors=src,dst reducer=euclidean dtype=f32 mode=grad_lhs",
        "op=land selectors=src,edge reducer=lor dtype=bool",
        "op=scatter reducer=max dtype=f64 mode=grad_lhs",
        "op=segment_reduce reducer=sum dtype=bf16",
        "op=edge_softmax dtype=f16",
        "op=segment_softmax dtype=f32 mode=grad_lhs",
        "op=aggregate selectors=src dtype=f32 mode=grad_lhs",
        "op=gat dtype=f32 mode=grad_both",
        "op=gatv2 dtype=bf16 mode=grad_both",
        "op=dot_attention dtype=f64",
    ];
    // No call launches more than 7 kernels, and a tuple's sources start with its narrowest call.
    let narrowest = |selection| {
        let key: Key = format!("{selection} index=i32 device=cuda").parse().unwrap();
        cuda::sources(key).unwrap().into_iter().take(7)
    };
    let unusual = cuda::record(|stream| {
        let (graph, x) =
            (Graph::from_edges(&[0], &[0], 1, 1)?, Tensor::<f32>::zeros(stream, &[1, 2, 1000])?);
        let transposed = x.view().permuted(&[0, 2, 1])?;
        graph.on(stream).per_edge(src(&x).dot(dst(&x))).run()?;
        graph.on(stream).sum(src(&x)).accumulate_into(&mut Tensor::zeros(stream, x.shape())?)?;
        graph.on(stream).max(src(transposed)).run_with_winners()?.1.edges().map(drop)
    });
    harness::compile_sources(tuples.into_iter().flat_map(narrowest).chain(unusual.unwrap()));
}

#[test]
fn every_tuple_has_sources() {
    for key in list_valid_tuples("index=i32 dtype=f16") {
        assert!(cuda::sources(key).is_ok_and(|sources| !sources.is_empty()), "{key}");
    }
}
