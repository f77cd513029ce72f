//! Several aggregators of one operand in one pass over the edges, as PNA needs.

use kernels_spec::Selector;

use super::builder::{ProgramBuilder, check_row_count, get_index_source};
use crate::float_env::RangeErrors;
use crate::graph::accumulators::{Moments, ScaledMoments};
use crate::graph::formulas::{
    DEVIATION_SLOPE, MASK_BY_ARGMAX, MINUS, MULTIPLY, PLUS, SCALED_AFFINE,
};
use crate::graph::operation::Aggregator;
use crate::graph::program::{Array, EdgeProgram, Expr, Pass};
use crate::graph::reduction::{AccumulatorVTable, MAX_WITH_ARGMAX, MIN_WITH_ARGMIN};
use crate::graph::topology::{DST, IndexSource, Topology};
use crate::tensor::strided::PerAxis;
use crate::{Error, Result};

static MOMENTS: AccumulatorVTable = AccumulatorVTable::floats::<Moments<false>>()
    .with_fallback(&AccumulatorVTable::floats::<ScaledMoments<false>>(), RangeErrors::ANY);
static GRADIENT_MOMENTS: AccumulatorVTable = AccumulatorVTable::floats::<Moments<true>>()
    .with_fallback(&AccumulatorVTable::floats::<ScaledMoments<true>>(), RangeErrors::ANY);

pub struct Aggregate<'a> {
    aggregators: &'a [Aggregator],
    epsilon: f64,
    features: Array,
    index_source: IndexSource,
    row_count: usize,
}

impl<'a> Aggregate<'a> {
    pub fn new(
        program: &EdgeProgram,
        topology: &Topology<'_>,
        selector: Selector,
        aggregators: &'a [Aggregator],
        epsilon: f64,
    ) -> Result<Self> {
        let is_duplicate =
            |position: usize| aggregators[..position].contains(&aggregators[position]);
        if aggregators.is_empty() || (0..aggregators.len()).any(is_duplicate) {
            return Err(Error::invalid(
                "aggregators",
                "one or more, each once",
                format!(
                    "[{}]",
                    Vec::from_iter(aggregators.iter().map(|choice| choice.name())).join(", ")
                ),
            ));
        }
        if !(epsilon >= 0.0 && epsilon.is_finite()) {
            return Err(Error::invalid("epsilon", "a finite number from 0 up", epsilon));
        }
        check_row_count(&program.inputs[0], topology, selector)?;
        let (features, index_source) = (program.get_input(0), get_index_source(selector));
        Ok(Self {
            aggregators,
            epsilon,
            features,
            index_source,
            row_count: topology.row_count(DST),
        })
    }

    /// Views of `array`, which has the result's shape, indexed by `Aggregator as usize`.
    fn split_by_aggregator(&self, array: &Array) -> [Option<Array>; 6] {
        let mut parts = [const { None }; 6];
        for (position, &aggregator) in self.aggregators.iter().enumerate() {
            parts[aggregator as usize] = Some(array.select(position));
        }
        parts
    }

    /// Adds a pass over the destinations' edges. Returns it, and the operand as a message.
    fn add_reading_pass<'p>(&self, program: &'p mut EdgeProgram) -> (&'p mut Pass, Expr) {
        let pass = program.add_pass(Pass::new(DST));
        let message = Expr::identity(pass.read(&self.features, self.index_source));
        (pass, message.with_parameter(self.epsilon))
    }
}

impl ProgramBuilder for Aggregate<'_> {
    fn result_shape(&self) -> PerAxis {
        [self.row_count, self.aggregators.len()]
            .iter()
            .chain(&self.features.shape)
            .copied()
            .collect()
    }

    fn build_forward(
        &self,
        program: &mut EdgeProgram,
        out: &Array,
        _: Option<Array>,
    ) -> Result<()> {
        let parts = self.split_by_aggregator(out);
        let (pass, x) = self.add_reading_pass(program);
        pass.reduce(x, &MOMENTS, &parts.each_ref().map(Option::as_ref));
        Ok(())
    }

    /// An edge's term is `offset + slope * (x - mean) * scale` with its row's values, plus the
    /// gradient of each extremum of which it is the argmax. `offset` corrects the rounding of
    /// `mean`.
    fn build_backward(
        &self,
        program: &mut EdgeProgram,
        grad_out: &Array,
        _: Option<Array>,
        gradients: &[Option<Array>],
    ) -> Result<()> {
        let [Some(gradient)] = gradients else { unreachable!("the one input has a gradient") };
        let (row_count, shape) = (self.row_count, &self.features.shape);
        let [g_sum, g_mean, g_min, g_max, g_var, g_std] = self.split_by_aggregator(grad_out);
        let offset = program.add_temporary(row_count, shape)?;
        let variance = match g_var.is_some() || g_std.is_some() {
            true => Some(VarianceTerms::new(program, row_count, shape)?),
            false => None,
        };
        let mut extrema = Vec::new();
        for (g, accumulator) in [(g_min, &MIN_WITH_ARGMIN), (g_max, &MAX_WITH_ARGMAX)] {
            let Some(g) = g else { continue };
            extrema.push((g, accumulator, program.add_argmax_temporary(row_count, shape)?));
        }
        let constants =
            [program.add_zeros(row_count)?, program.add_inverse_degrees(DST, row_count)?];

        let (by_dst, x) = self.add_reading_pass(program);
        if let Some(VarianceTerms { mean, mean_error, inverse_std, scale, .. }) = &variance {
            let parts = [Some(mean_error), Some(mean), None, None, Some(inverse_std), Some(scale)];
            by_dst.reduce(x.clone(), &GRADIENT_MOMENTS, &parts);
        }
        for (_, accumulator, argmax) in &extrema {
            by_dst.reduce(x.clone(), accumulator, &[None, Some(argmax)]);
        }

        let nodes = Topology::edges_only(row_count);
        let by_node = program.add_pass(Pass::with_topology(nodes, IndexSource::Edge));
        let [zero, inverse] = constants.map(|array| by_node.read(&array, IndexSource::Edge));
        let [g_sum, g_mean, g_var, g_std] = [g_sum, g_mean, g_var, g_std]
            .map(|g| g.map_or(zero, |g| by_node.read(&g, IndexSource::Edge)));
        let from_mean = by_node.compute(Expr::new(&MULTIPLY, &[g_mean, inverse]));
        let mut row_offset = Expr::new(&PLUS, &[g_sum, from_mean]);
        if let Some(VarianceTerms { mean_error, inverse_std, scale, slope, .. }) = &variance {
            let [mean_error, inverse_std, scale] = [mean_error, inverse_std, scale]
                .map(|array| by_node.read(array, IndexSource::Edge));
            let inputs = [g_var, g_std, inverse_std, scale, inverse];
            let row_slope = by_node.compute(Expr::new(&DEVIATION_SLOPE, &inputs));
            by_node.write(Expr::identity(row_slope), slope);
            let correction = by_node.compute(Expr::new(&MULTIPLY, &[row_slope, mean_error]));
            row_offset = Expr::new(&MINUS, &[by_node.compute(row_offset), correction]);
        }
        by_node.write(row_offset, &offset);

        let by_operand = program.add_pass(Pass::new(self.index_source));
        let mut total = by_operand.read(&offset, DST);
        if let Some(VarianceTerms { mean, scale, slope, .. }) = &variance {
            let x = by_operand.read(&self.features, self.index_source);
            let [mean, scale, slope] =
                [mean, scale, slope].map(|array| by_operand.read(array, DST));
            total = by_operand.compute(Expr::new(&SCALED_AFFINE, &[x, mean, scale, slope, total]));
        }
        for (g, _, argmax) in &extrema {
            let inputs = [by_operand.read(g, DST), by_operand.read(argmax, DST)];
            let term = by_operand.compute(Expr::new(&MASK_BY_ARGMAX, &inputs));
            total = by_operand.compute(Expr::new(&PLUS, &[total, term]));
        }
        by_operand.accumulate(Expr::identity(total), gradient, self.index_source);
        Ok(())
    }
}

/// The per-row temporaries of the gradient of a variance or a standard deviation.
struct VarianceTerms {
    mean: Array,
    mean_error: Array,
    inverse_std: Array,
    scale: Array,
    slope: Array,
}

impl VarianceTerms {
    fn new(program: &mut EdgeProgram, row_count: usize, shape: &[usize]) -> Result<Self> {
        let mut add = || program.add_temporary(row_count, shape);
        Ok(Self {
            mean: add()?,
            mean_error: add()?,
            inverse_std: add()?,
            scale: add()?,
            slope: add()?,
        })
    }
}
