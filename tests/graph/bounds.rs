//! Guard pages detect any access outside an array, at each width and SIMD level.

use kernels::graph::{
    Aggregator, Graph, Index, Reduce, Score, Segments, Selector, dst, edge, scatter, src,
};
use kernels::{Element, Options, Path, Result, SimdLevel, View, ViewMut, f16};
use num_traits::AsPrimitive;

use crate::guarded::Guarded;

const NODE_COUNT: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum GuardSide {
    Start,
    End,
}

impl GuardSide {
    fn guard<T: Copy>(self, values: &[T]) -> Guarded<T> {
        match self {
            Self::Start => Guarded::starting_at_page(values),
            Self::End => Guarded::ending_at_page(values),
        }
    }
}

struct Array<T>(Guarded<T>, Vec<usize>);

impl<T: Element> Array<T> {
    fn view(&self) -> View<'_, T> {
        View::new(&self.0, &self.1).unwrap()
    }

    fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(&mut self.0, &self.1).unwrap()
    }
}

/// Runs each kind of call with a guard page on `side` of every array, and returns the results.
fn compute_results<T: Element, I: Index>(
    side: GuardSide,
    degree: usize,
    [head_count, dim]: [usize; 2],
    options: Options,
) -> Result<Vec<T>>
where
    f64: AsPrimitive<T>,
{
    let edge_count = NODE_COUNT * degree;
    let ids = |count, id: &dyn Fn(usize) -> usize| {
        side.guard(&Vec::from_iter((0..count).map(|index| I::from(id(index)).unwrap())))
    };
    let (indptr, indices) =
        (ids(NODE_COUNT + 1, &|row| row * degree), ids(edge_count, &|edge| edge % NODE_COUNT));
    let graph = Graph::from_csr(&indptr, &indices, NODE_COUNT)?;
    let groups = Segments::from_index(&indices, NODE_COUNT)?;
    let array = |shape: &[usize]| {
        let values =
            (0..shape.iter().product()).map(|index: usize| (index % 5) as f64).map(f64::as_);
        Array::<T>(side.guard(&Vec::from_iter(values)), shape.to_vec())
    };
    let (node_shape, edge_shape) = ([NODE_COUNT, head_count, dim], [edge_count, head_count, dim]);
    let (x, e, w) = (array(&node_shape), array(&edge_shape), array(&[edge_count, head_count, 1]));

    let mut outputs = Vec::new();
    let mut run = |shape: &[usize], call: &dyn Fn(ViewMut<'_, T>) -> Result<()>| {
        let mut out = array(shape);
        call(out.view_mut()).map(|()| outputs.extend_from_slice(&out.0))
    };
    let calls = [
        graph.sum(src(x.view())),
        graph.mean(src(x.view()) * edge(w.view())),
        graph.max(src(x.view())),
        graph.min(edge(e.view()) + dst(x.view())),
        graph.per_edge(src(x.view()) - edge(e.view())),
        graph.per_edge(src(x.view()).dot(dst(x.view()))),
        scatter(&groups, Reduce::SUM, e.view()),
    ];
    let lhs_shapes =
        [node_shape, node_shape, node_shape, edge_shape, node_shape, node_shape, edge_shape];
    for (call, lhs_shape) in calls.into_iter().map(|call| call.options(options)).zip(lhs_shapes) {
        let g = array(&call.shape()?);
        run(&g.1, &|out| call.run_into(out))?;
        if T::DTYPE.is_float() {
            run(&lhs_shape, &|out| call.clone().backward(g.view()).run_into(Some(out), None))?;
        }
    }
    if T::DTYPE.is_float() {
        let softmax = graph.edge_softmax(Selector::Src).options(options);
        run(&edge_shape, &|out| softmax.run_into(e.view(), out))?;
        run(&edge_shape, &|out| {
            softmax.of(e.view()).backward(e.view()).state(e.view()).run_into(Some(out), None)
        })?;
        let aggregate = graph.aggregate(&[Aggregator::Var], src(x.view())).options(options);
        run(&[NODE_COUNT, 1, head_count, dim], &|out| aggregate.run_into(out))?;
        let attention = graph.attention(Score::dot(x.view(), x.view(), 0.01), x.view());
        let attention = attention.bias(w.view()).options(options);
        run(&node_shape, &|out| attention.run_into(out).map(drop))?;
        outputs.extend_from_slice(&attention.backward(&attention.run()?, x.view())?.src);
    }
    Ok(outputs)
}

fn check<T: Element, I: Index>() -> Result<()>
where
    f64: AsPrimitive<T>,
{
    let widths = (1..=18).chain([31, 33, 65, 100, 257]).map(|width| [1, width]);
    for shape in widths.chain([[3, 2], [3, 5], [4, 4], [17, 3], [3, 17]]) {
        for (level, path) in
            SimdLevel::available().flat_map(|level| [(level, None), (level, Some(Path::Generic))])
        {
            let options = Options { path, simd: Some(level), serial: true };
            for degree in [2, 9] {
                let [first, last] = [GuardSide::Start, GuardSide::End]
                    .map(|side| compute_results::<T, I>(side, degree, shape, options));
                assert!(first? == last?, "{shape:?}, {degree} edges, {options:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn float_kernels_stay_in_bounds() -> Result<()> {
    check::<f32, i32>().and_then(|()| check::<f64, i64>()).and_then(|()| check::<f16, i32>())
}

#[test]
fn integer_kernels_stay_in_bounds() -> Result<()> {
    check::<i8, i64>().and_then(|()| check::<u32, i32>())
}
