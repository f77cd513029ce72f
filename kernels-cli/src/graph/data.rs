//! The tuple, graph and arrays of a call: read from files if given, otherwise generated.

use anyhow::{Result, anyhow, bail, ensure};
use kernels::graph::{Operation, Selector};
use kernels::{DType, Dyn, Tensor};
use kernels_spec::{Family, Field, IndexType, Key, Mode};

use super::operands::{
    LHS, Operand, RHS, VALUES, WEIGHT, is_attention, list_operands, list_paths, resize_arrays,
};
use super::{Arguments, edges};
use crate::execute::{convert_file_array, random_tensor};
use crate::fields::{decode_field, get_field_value};
use crate::files::{self, EdgeList, Ids};

pub const GRAD_OUT_FLAG: &str = "grad-out";

/// Where an input of the call comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    File,
    GraphWeights,
    Generated,
}

pub struct Origins {
    pub graph: Origin,
    /// One for each array that was taken, in that order.
    pub arrays: Vec<Origin>,
}

/// The loaded files, and the tuple with the dtype and index type inferred from them.
pub struct Data {
    pub key: Key,
    pub mode: Mode,
    pub dtype: DType,
    pub operation: Operation,
    pub operands: Vec<Operand>,
    pub origins: Origins,
    edges: EdgeList,
    /// One for each of `operands`.
    arrays: Vec<Option<Tensor<Dyn>>>,
    grad_out: Option<Tensor<Dyn>>,
    rng: fastrand::Rng,
}

impl Data {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        let mut filter = arguments.fields.filter_for_family(Family::Graph)?;
        arguments.formula.add_to_filter(&mut filter)?;
        let arrays =
            list_paths(arguments).into_iter().map(|path| path.map(files::read_array).transpose());
        let mut arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let grad_out = arguments.grad_out.as_deref().map(files::read_array).transpose()?;
        let is_undirected =
            (arguments.undirected || arguments.directed).then_some(arguments.undirected);
        let edges = arguments
            .graph
            .as_ref()
            .map(|path| files::read_graph(path, is_undirected))
            .transpose()?;
        let graph_origin = if edges.is_some() { Origin::File } else { Origin::Generated };

        if let Some(array) = arrays.iter().flatten().chain(&grad_out).next() {
            filter.or(Field::Dtype, array.dtype().code());
        }
        let has_i64_ids = edges.as_ref().is_some_and(|edges| matches!(edges.src, Ids::I64(_)));
        filter.or(Field::Index, if has_i64_ids { IndexType::I64 } else { IndexType::I32 }.code());
        let mut key = filter.clone().or(Field::Dtype, DType::F32.code()).key()?;
        let op = arguments.formula.find_op(key)?;
        let operands = list_operands(key, op.as_ref())?;
        resize_arrays(&mut arrays, operands.len())?;
        if edges.as_ref().is_some_and(|edges| edges.weights.is_some())
            && operands.iter().any(|operand| operand.selector == Some(Selector::Edge))
        {
            key = filter.or(Field::Dtype, DType::F64.code()).key()?;
        }

        // The single operand of `copy_rhs` may be passed as `--lhs` or `--rhs`.
        if get_field_value(key, Field::Op) == "copy_rhs" && arrays[RHS].is_none() {
            arrays.swap(LHS, RHS);
        }
        let mut rng = fastrand::Rng::with_seed(arguments.settings.seed);
        let edges = match edges {
            Some(edges) => edges,
            None => edges::generate(
                arguments,
                |selector| {
                    let mut readers = operands
                        .iter()
                        .zip(&arrays)
                        .filter(|reader| reader.0.selector == Some(selector));
                    readers.find_map(|(_, array)| array.as_ref()?.shape().first().copied())
                },
                &mut rng,
            )?,
        };
        let mode = decode_field(key, Field::Mode, Mode::from_code)?;
        let origins = Origins { graph: graph_origin, arrays: Vec::new() };
        let dtype = decode_field(key, Field::Dtype, DType::from_code)?;
        let operation = match op {
            Some(op) => Operation::Expression {
                expression: op.expression,
                selectors: operands.iter().filter_map(|operand| operand.selector).collect(),
                reduce: get_field_value(key, Field::Reducer).parse()?,
            },
            None => Operation::from_key(key)?,
        };
        Ok(Self { key, mode, dtype, operation, operands, origins, edges, arrays, grad_out, rng })
    }

    /// The index of each operand that the op reads, and the shape to generate it with.
    pub fn shapes(&self, arguments: &Arguments) -> Result<Vec<(usize, Vec<usize>)>> {
        let shapes = match &self.operation {
            Operation::Expression { selectors, .. } => {
                self.list_expression_shapes(selectors, arguments)
            }
            _ => self.list_built_in_shapes(arguments),
        };
        let is_unread = |&index: &usize| {
            self.arrays[index].is_some() && shapes.iter().all(|entry| entry.0 != index)
        };
        let unread_flag =
            (0..self.arrays.len()).find(is_unread).map(|index| self.operands[index].flag);
        let is_grad_out_unread = self.grad_out.is_some() && self.mode == Mode::Forward;
        if let Some(flag) = unread_flag.or(is_grad_out_unread.then_some(GRAD_OUT_FLAG)) {
            let op = get_field_value(self.key, Field::Op);
            bail!("op={op} mode={} does not read --{flag}", self.mode);
        }
        Ok(shapes)
    }

    /// Generated operands have the features of the widest file, or else `--width`.
    fn list_expression_shapes(
        &self,
        selectors: &[Selector],
        arguments: &Arguments,
    ) -> Vec<(usize, Vec<usize>)> {
        let file_features = selectors.iter().zip(&self.arrays).filter_map(|(&selector, array)| {
            array.as_ref()?.shape().get(usize::from(selector != Selector::Shared)..)
        });
        let widest = file_features.max_by_key(|features| features.iter().product::<usize>());
        let get_shape = |(index, &selector)| {
            let features = arguments.rhs_width.as_deref().filter(|_| index == RHS);
            (index, self.prepend_rows(selector, features.or(widest).unwrap_or(&arguments.width)))
        };
        selectors.iter().enumerate().map(get_shape).collect()
    }

    fn list_built_in_shapes(&self, arguments: &Arguments) -> Vec<(usize, Vec<usize>)> {
        let op = get_field_value(self.key, Field::Op);
        let selectors = [LHS, RHS].map(|side| self.operands[side].selector);
        let is_per_node =
            |side: usize| selectors[side].is_some_and(|selector| selector != Selector::Edge);
        let provided = [VALUES, LHS, RHS]
            .into_iter()
            .filter(|&index| index == VALUES || is_per_node(index) || op == "dot");
        let width = provided
            .filter_map(|index| self.arrays[index].as_ref()?.shape().get(1..))
            .next()
            .unwrap_or(&arguments.width);
        let width = match op {
            "gat"
                if self.arrays[VALUES].is_none()
                    && self.arrays.iter().chain([&self.grad_out]).any(Option::is_some) =>
            {
                [width, &arguments.width[arguments.width.len() - 1..]].concat()
            }
            _ => width.to_vec(),
        };

        let mut shapes = Vec::new();
        for side in [LHS, RHS] {
            let Some(selector) = selectors[side] else { continue };
            let features = match &arguments.rhs_width {
                Some(shape) if side == RHS => shape,
                _ if op == "gat" => &width[..width.len().saturating_sub(1)],
                _ if selector == Selector::Edge && is_per_node(1 - side) && op != "dot" => &[],
                _ => &width[..],
            };
            shapes.push((side, self.prepend_rows(selector, features)));
        }
        if is_attention(self.key) {
            shapes.push((VALUES, [&[self.edges.num_src], &width[..]].concat()));
        }
        if op == "gatv2" {
            let lhs = self.arrays[LHS].as_ref().and_then(|lhs| lhs.shape().get(1..));
            shapes.push((WEIGHT, lhs.unwrap_or(&width).to_vec()));
        }
        shapes
    }

    /// The array from its file, or else a random one.
    pub fn take_grad_out(&mut self, shape: &[usize]) -> Result<Tensor<Dyn>> {
        if let Some(array) = self.grad_out.take() {
            self.origins.arrays.push(Origin::File);
            return convert_file_array(GRAD_OUT_FLAG, array, self.dtype);
        }
        self.origins.arrays.push(Origin::Generated);
        random_tensor(self.dtype, shape, &mut self.rng)
    }

    /// The array from its file, or the graph's weights for an edge operand, or else a random one.
    pub fn take_array(&mut self, array_index: usize, shape: &[usize]) -> Result<Tensor<Dyn>> {
        let Operand { name, flag, selector } = self.operands[array_index];
        let is_per_edge = selector == Some(Selector::Edge);
        let EdgeList { dst, weights, added_edge_count, weight_candidates, .. } = &self.edges;
        match (self.arrays[array_index].take(), weights) {
            (Some(array), _) => {
                let listed_count = dst.len() - added_edge_count;
                ensure!(
                    !is_per_edge
                        || *added_edge_count == 0
                        || array.shape().first() != Some(&listed_count),
                    "{name}: expected {} rows, found {listed_count}: the graph is undirected, so \
                     {added_edge_count} reverse edges follow the listed ones; --directed omits them",
                    dst.len()
                );
                self.origins.arrays.push(Origin::File);
                convert_file_array(name, array, self.dtype)
            }
            (None, Some(weights)) if is_per_edge => {
                self.origins.arrays.push(Origin::GraphWeights);
                let is_segmented = matches!(
                    get_field_value(self.key, Field::Op),
                    "segment_reduce" | "segment_softmax"
                );
                let sorted =
                    is_segmented.then(|| edges::sort_by_destination(weights, dst)).transpose()?;
                files::convert_to(sorted.as_ref().unwrap_or(weights), self.dtype)
                    .map_err(|cause| anyhow!("the graph's weights: {cause}"))
            }
            (None, _) => {
                ensure!(
                    !is_per_edge || weight_candidates.is_empty(),
                    "cannot tell whether the edge operand is among {weight_candidates:?} in the \
                     graph's file; name it `weight` there, or give --{flag} a file"
                );
                self.origins.arrays.push(Origin::Generated);
                random_tensor(self.dtype, shape, &mut self.rng)
            }
        }
    }

    /// The edges without their weights, in the index type of the tuple.
    pub fn take_edges(&mut self) -> Result<EdgeList> {
        let mut edges = std::mem::take(&mut self.edges);
        if edges.weights.take().is_some() && !self.origins.arrays.contains(&Origin::GraphWeights) {
            edges.unused.push("weight".into());
        }
        edges::convert_ids(
            &mut edges,
            decode_field(self.key, Field::Index, IndexType::from_code)?,
        )?;
        Ok(edges)
    }

    fn prepend_rows(&self, selector: Selector, features: &[usize]) -> Vec<usize> {
        let row_count = match selector {
            Selector::Src => self.edges.num_src,
            Selector::Dst => self.edges.num_dst,
            Selector::Edge => self.edges.src.len(),
            Selector::Shared => return features.to_vec(),
        };
        [&[row_count], features].concat()
    }
}
