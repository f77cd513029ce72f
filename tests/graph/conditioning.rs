//! Ill-conditioned features on any device, against exact oracles.

use fastrand::Rng;
use kernels::graph::{Aggregator, Graph, Message, Processor, Reduce, edge, src};
use kernels::{DType, Element, Op, Options, Result, Tensor};

use crate::ill_conditioned::*;

/// Empty and short rows, rows around a block's size, and one of several blocks.
const DEGREES: [usize; 9] = [2, 0, 1, 3, 100, 257, 1024, 1025, 2500];

/// The documented error bounds, in units of roundoff.
const SUM_BOUND: usize = 1048;
const VARIANCE_BOUND: usize = 4096;

/// A graph in which edge `e` comes from source `e`, and the edges of each destination.
fn generate_graph(rng: &mut Rng) -> Result<(Graph<'static>, Vec<Vec<usize>>)> {
    let degrees = DEGREES.into_iter().enumerate();
    let mut destinations = Vec::from_iter(degrees.flat_map(|(row, degree)| vec![row; degree]));
    rng.shuffle(&mut destinations);
    let edges = Vec::from_iter(0..destinations.len());
    let get_edges = |row| edges.iter().copied().filter(|&edge| destinations[edge] == row).collect();
    let graph = Graph::from_edges(&edges, &destinations, edges.len(), DEGREES.len())?;
    Ok((graph, (0..DEGREES.len()).map(get_edges).collect()))
}

/// One column of one destination's messages.
struct Group {
    row: usize,
    column: usize,
    /// The flat indices of `values` in the feature array.
    positions: Vec<usize>,
    values: Vec<f64>,
}

/// Features for each edge, and their non-empty groups.
fn generate_features<T: Element>(
    row_edges: &[Vec<usize>],
    width: usize,
    mut generate: impl FnMut(usize) -> Vec<f64>,
) -> Result<(Tensor<T>, Vec<Group>)> {
    let (mut features, mut groups) = (Tensor::zeros(&[DEGREES.iter().sum(), width])?, Vec::new());
    for (row, edges) in row_edges.iter().enumerate().filter(|(_, edges)| !edges.is_empty()) {
        for column in 0..width {
            let positions = Vec::from_iter(edges.iter().map(|edge| edge * width + column));
            let values = generate(edges.len());
            for (&position, &value) in positions.iter().zip(&values) {
                features[position] = Element::cast(value);
            }
            groups.push(Group { row, column, positions, values });
        }
    }
    Ok((features, groups))
}

fn download_floats<P: Processor, T: Element>(tensor: P::Tensor<T>) -> Result<Vec<f64>> {
    Ok(P::download::<T>(tensor)?.iter().map(|&value| value.cast()).collect())
}

/// Sums, means, variances and deviations, and the gradients of the last two.
pub fn check_statistics<T: Element, P: Processor>(
    device: &P,
    (width, seed): (usize, u64),
    option_list: &[Options],
) -> Result<()> {
    use Aggregator::*;
    let (mut rng, dtype) = (Rng::with_seed(seed), T::DTYPE);
    let (graph, row_edges) = generate_graph(&mut rng)?;
    let (features, groups) =
        generate_features::<T>(&row_edges, width, |count| generate_terms(count, dtype, &mut rng))?;
    let (graph, features) = (graph.on(device), device.upload(features)?);
    let ones = device.upload(Tensor::<T>::from_fn(&[DEGREES.len(), 1, width], |_| 1.cast())?)?;

    let run = |&options: &Options| {
        let x = || src(P::view(&features));
        let aggregate = |aggregators| graph.aggregate(aggregators, x()).options(options);
        let results = [
            graph.sum(x()).options(options).run()?,
            graph.mean(x()).options(options).run()?,
            aggregate(&[Sum, Mean, Var, Std]).run()?,
            aggregate(&[Var]).backward(P::view(&ones)).lhs()?,
            aggregate(&[Std]).backward(P::view(&ones)).lhs()?,
        ];
        results.into_iter().map(download_floats::<P, T>).collect::<Result<Vec<_>>>()
    };
    let runs = option_list.iter().map(run).collect::<Result<Vec<_>>>()?;

    let smallest_normal =
        to_exact(if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() });
    for Group { row, column, positions, values } in groups {
        let check = |name: &str, expected: &Expected, result: usize, position: usize| {
            for (results, options) in runs.iter().zip(option_list) {
                let describe = || {
                    format!(
                        "{name} of {} {dtype} values from {:e}, width {width}, seed {seed}, {options:?}",
                        values.len(),
                        values[0]
                    )
                };
                expected.assert_contains(results[result][position], dtype, describe);
            }
        };
        let (count, (mean, variance)) = (to_exact(values.len() as f64), compute_moments(&values));
        let magnitude = compute_sum(values.iter().map(|value| to_exact(value.abs())));
        let (sum_bound, deviation) = (SUM_BOUND.min(values.len() + 1), compute_root(&variance));
        let variance_bound = VARIANCE_BOUND.min(4 * values.len() + 8);
        let statistics = [
            ("sum", Expected::new(&mean * &count, &magnitude, sum_bound, dtype)),
            ("mean", Expected::new(mean.clone(), &(magnitude / &count), sum_bound, dtype)),
            ("var", Expected::new_relative(variance, variance_bound, dtype)),
            ("std", Expected::new_relative(deviation.clone(), variance_bound, dtype)),
        ];
        for (index, (name, expected)) in statistics.iter().enumerate() {
            check(name, expected, 2, (row * statistics.len() + index) * width + column);
            if index < 2 {
                check(name, expected, index, row * width + column);
            }
        }

        let var_slope = to_exact(2.0) / &count;
        let std_slope = if deviation == Exact::ZERO {
            to_exact(0.0)
        } else {
            to_exact(1.0) / (&count * &deviation)
        };
        for (&position, &value) in positions.iter().zip(&values) {
            let difference = to_exact(value) - &mean;
            let scale = get_magnitude(&difference) + &deviation;
            for (name, slope, result) in
                [("var gradient", &var_slope, 3), ("std gradient", &std_slope, 4)]
            {
                // A subnormal slope is rounded as if it had the smallest normal magnitude.
                let magnitude = &scale * slope + &smallest_normal;
                let expected =
                    Expected::new(&difference * slope, &magnitude, variance_bound, dtype);
                check(name, &expected, result, position);
            }
        }
    }
    Ok(())
}

/// Products and their gradients.
pub fn check_products<T: Element, P: Processor>(
    device: &P,
    (width, seed): (usize, u64),
    option_list: &[Options],
) -> Result<()> {
    let (mut rng, dtype) = (Rng::with_seed(seed), T::DTYPE);
    let (graph, row_edges) = generate_graph(&mut rng)?;
    let (features, groups) = generate_features::<T>(&row_edges, width, |count| {
        generate_factors(count, dtype, &mut rng)
    })?;
    let (graph, features) = (graph.on(device), device.upload(features)?);
    let grad_out =
        device.upload(Tensor::<T>::from_fn(&[DEGREES.len(), width], |_| (-3).cast())?)?;

    let run = |&options: &Options| {
        let call = graph.prod(edge(P::view(&features))).options(options);
        let products = download_floats::<P, T>(call.run()?)?;
        Ok([products, download_floats::<P, T>(call.backward(P::view(&grad_out)).lhs()?)?])
    };
    let runs = option_list.iter().map(run).collect::<Result<Vec<_>>>()?;

    for Group { row, column, positions, values } in groups {
        let check = |exact: Exact, result: usize, position: usize| {
            let expected = Expected::new_relative(exact, values.len() + 2, dtype);
            for (results, options) in runs.iter().zip(option_list) {
                let describe = || {
                    format!(
                        "result {result} of {} {dtype} factors, width {width}, seed {seed}, {options:?}",
                        values.len()
                    )
                };
                expected.assert_contains(results[result][position], dtype, describe);
            }
        };
        let mut suffixes = vec![to_exact(1.0)];
        for &value in values.iter().rev() {
            suffixes.push(suffixes.last().unwrap() * to_exact(value));
        }
        check(suffixes.pop().unwrap(), 0, row * width + column);
        let mut prefix = to_exact(-3.0);
        for (&position, &value) in positions.iter().zip(&values) {
            check(&prefix * suffixes.pop().unwrap(), 1, position);
            prefix *= to_exact(value);
        }
    }
    Ok(())
}

/// A max or min of `op`, or a mean of copies, on integers near the limits of `T`.
pub fn check_integers<T: Element + num_traits::Bounded + Into<i128>, P: Processor>(
    device: &P,
    (op, reduce): (&str, Reduce),
    (width, seed): (usize, u64),
    option_list: &[Options],
) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let (graph, row_edges) = generate_graph(&mut rng)?;
    let (lowest, highest) = (T::min_value().into(), T::max_value().into());
    let centers = [lowest, highest, highest, 0, highest / 2, highest.isqrt()];
    let [lhs, rhs] = [(); 2].map(|()| {
        // In half of the arrays all values are near one center, so that whole rows saturate.
        let shared_center = rng.bool().then(|| rng.choice(centers).unwrap());
        let draw = |_| {
            let center = shared_center.unwrap_or_else(|| rng.choice(centers).unwrap());
            ((center + rng.i128(-3..=3)).clamp(lowest, highest) as i64).cast::<T>()
        };
        Tensor::from_fn(&[graph.num_edges(), width], draw).unwrap()
    });

    // A dot product's terms saturate in the compute type, and their exact sum in `T`.
    let term_limit = 1i128 << if highest > i32::MAX.into() { 63 } else { 31 };
    let compute_term = |position: usize| {
        let (a, b): (i128, i128) = (lhs[position].into(), rhs[position].into());
        match op {
            "add" => a + b,
            "sub" => a - b,
            "mul" | "dot" => (a * b).clamp(-term_limit, term_limit - 1),
            "div" => a.checked_div(b).unwrap_or(0),
            _ => a,
        }
    };
    let compute_message = |edge: usize, column: usize| {
        let columns = if op == "dot" { 0..width } else { column..column + 1 };
        columns
            .map(|column| compute_term(edge * width + column))
            .sum::<i128>()
            .clamp(lowest, highest)
    };
    let (mut expected, mut expected_argmax) = (Vec::new(), Vec::new());
    for edges in &row_edges {
        for column in 0..if op == "dot" { 1 } else { width } {
            let messages = edges.iter().map(|&edge| compute_message(edge, column));
            let result = match reduce.name() {
                "max" => messages.max(),
                "min" => messages.min(),
                _ => messages.sum::<i128>().checked_div(edges.len() as i128),
            };
            let argmax = edges.iter().find(|&&edge| Some(compute_message(edge, column)) == result);
            expected.push(result.unwrap_or(0));
            expected_argmax.push(argmax.map_or(-1, |&edge| edge as i64));
        }
    }

    let (lhs, rhs) = (device.upload(lhs)?, device.upload(rhs)?);
    let to_integers = |tensor| {
        Ok::<Vec<i128>, kernels::Error>(
            P::download::<T>(tensor)?.iter().map(|&value| value.into()).collect(),
        )
    };
    for &options in option_list {
        let label =
            format!("{reduce:?} of {op} on {}, width {width}, seed {seed}, {options:?}", T::DTYPE);
        let message = Message::new(op.parse::<Op>()?, src(P::view(&lhs)), edge(P::view(&rhs)));
        let call = graph.on(device).reduce(reduce, message).options(options);
        assert_eq!(to_integers(call.run()?)?, expected, "{label}");
        if reduce != Reduce::MEAN {
            let (results, winners) = call.run_with_winners()?;
            assert_eq!(to_integers(results)?, expected, "{label}");
            assert_eq!(*winners.download()?.edges()?, expected_argmax, "{label}");
        }
    }
    Ok(())
}

/// The cases of `check_integers`.
pub fn list_integer_calls() -> Vec<(&'static str, Reduce)> {
    let extrema =
        ["add", "sub", "mul", "div", "dot"].map(|op| [(op, Reduce::MIN), (op, Reduce::MAX)]);
    [&[("copy_lhs", Reduce::MEAN)], extrema.as_flattened()].concat()
}
