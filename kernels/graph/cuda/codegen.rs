//! The kernel variants, and the CUDA C++ definitions that they emit to specialize the templates.

use smallvec::SmallVec;

use super::accumulator::AccumulatorKind;
use super::launch_config::LaneLayout;
use super::program::ElementKind;
use super::row_schedule::NO_ROW;
use crate::DType;
use crate::cuda::{Source, Variant};
use crate::simd::{TracedFormula, format_f64};

pub const THREADS_PER_BLOCK: usize = 128;
/// The most arrays of a kernel that fuses several outputs.
pub const MAX_ARRAYS: usize = 16;
/// The most arrays of one output of a large expression. Their arguments fill most of CUDA's 4 KiB.
pub const MAX_EXPRESSION_ARRAYS: usize = 64;
pub const MAX_AXES: usize = 7;
pub const MAX_REDUCTIONS: usize = 3;
pub const MAX_PARAMETERS: usize = 4;
/// The edge ids, plus one for each index array.
pub const MAX_ID_ARRAYS: usize = 4;

/// How a kernel accesses `args.arrays[array_index]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ArrayAccess {
    pub array_index: usize,
    pub element_kind: ElementKind,
    pub is_per_element: bool,
    /// The id array that selects each edge's row. `None` if all edges of a task use the task's row.
    pub id_array: Option<usize>,
}

/// A per-edge value in SSA form. Operands are instruction indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Read(ArrayAccess),
    /// A formula, its operands, and an index into `args.parameters`.
    Apply(TracedFormula, SmallVec<usize, 4>, usize),
    /// The instruction that computes the terms, and the index of an array of the same length.
    Sum(usize, usize),
    /// The bits of an `f64`.
    Constant(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReductionVariant {
    pub accumulator: AccumulatorKind,
    pub parts: SmallVec<Option<ArrayAccess>, 1>,
    /// The formula that combines the result with what its array holds, if the call accumulates.
    pub accumulated: Option<TracedFormula>,
}

/// The kernel that merges the chunks of split rows. It does not depend on the message formulas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MergeKernel {
    pub dtype: DType,
    /// The length of `args.arrays`.
    pub max_arrays: usize,
    pub lane_layout: LaneLayout,
    pub reductions: SmallVec<ReductionVariant, 1>,
}

/// The kernel that visits the edges.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EdgeLoopKernel {
    pub merge: MergeKernel,
    /// How many edges a lane loads at once.
    pub batch_size: usize,
    /// Whether the last instruction sums more terms than fit in the lanes' registers.
    pub is_blocked_sum: bool,
    pub instructions: Vec<Instruction>,
    pub writes: SmallVec<(usize, ArrayAccess), 1>,
    /// The message and the key of each reduction, as instruction indices.
    pub reduction_inputs: SmallVec<[usize; 2], 1>,
}

impl ArrayAccess {
    /// The element type and value count, for `Fragment` and `write_values`.
    fn emit_template_arguments(self) -> String {
        let element = match self.element_kind {
            ElementKind::Features => "T",
            ElementKind::Computed => "C",
            ElementKind::Argmax => "u32",
        };
        format!("{element}, {}", emit_value_count(self.is_per_element))
    }

    /// The arguments that locate a lane's fragment of a row.
    fn emit_location_arguments(self) -> String {
        let row =
            self.id_array.map_or("row".to_owned(), |id_array| format!("edge.ids[{id_array}]"));
        format!("args, args.arrays[{}], {row}, feature", self.array_index)
    }
}

fn emit_value_count(is_per_element: bool) -> &'static str {
    if is_per_element { "VALUES_PER_LANE" } else { "1" }
}

/// Joins `lines`, each indented by `depth` levels and terminated by a newline.
fn indent_lines(lines: impl IntoIterator<Item = String>, depth: usize) -> String {
    lines.into_iter().map(|line| format!("{}{line}\n", "    ".repeat(depth))).collect()
}

impl MergeKernel {
    /// Emits the constants, the headers and the `Accumulators` struct.
    fn emit_definitions(&self, name: &'static str) -> Source {
        let LaneLayout { sum_rank, free_rank, vector_width, vectors_per_lane } = self.lane_layout;
        let constants = [
            ("THREADS_PER_BLOCK", THREADS_PER_BLOCK),
            ("MAX_ARRAYS", self.max_arrays),
            ("NO_ROW", NO_ROW as usize),
            ("MAX_AXES", MAX_AXES),
            ("MAX_REDUCTIONS", MAX_REDUCTIONS),
            ("MAX_PARAMETERS", MAX_PARAMETERS),
            ("MAX_ID_ARRAYS", MAX_ID_ARRAYS),
            ("SUM_RANK", sum_rank),
            ("FREE_RANK", free_rank),
            ("VECTOR_WIDTH", vector_width),
            ("VECTORS_PER_LANE", vectors_per_lane),
            ("REDUCTION_COUNT", self.reductions.len()),
        ];
        let start = Source::new(name).dtype("T", self.dtype);
        let mut source =
            constants.into_iter().fold(start, |source, (name, value)| source.constant(name, value));
        source =
            source.text(include_str!("thread_group.cuh")).text(include_str!("accumulator.cuh"));

        let [mut members, mut starts, mut merges, mut finishes] = [const { Vec::new() }; 4];
        for (index, reduction) in self.reductions.iter().enumerate() {
            let ReductionVariant { accumulator, parts, accumulated } = reduction;
            source = accumulator.emit_methods(source, &format!("Methods{index}"));
            let (member, is_per_element) = (
                format!("accumulator{index}"),
                parts.iter().flatten().any(|access| access.is_per_element),
            );
            members.push(format!(
                "Accumulator<Methods{index}, {}> {member};",
                emit_value_count(is_per_element)
            ));
            starts.push(format!("{member}.start(first);"));
            merges.push(format!("{member}.merge(others.{member}, edge_count, other_edge_count);"));
            finishes.push(format!("{member}.finish(edge_count, args.epilogues[{index}]);"));
            for (part, access) in
                parts.iter().enumerate().filter_map(|(part, access)| Some((part, (*access)?)))
            {
                let mut values = match access.element_kind {
                    ElementKind::Argmax => format!("{member}.get_argmax()"),
                    _ => format!("{member}.get_part({part})"),
                };
                let (types, location) =
                    (access.emit_template_arguments(), access.emit_location_arguments());
                if let Some(formula) = accumulated {
                    source = source.formula("accumulated", *formula);
                    values = format!(
                        "combine_with_output<{types}>({location}, args.epilogues[{index}], \
                         [](auto... x) {{ return accumulated(x...); }}, {values})"
                    );
                }
                finishes.push(format!("write_values<{types}>({location}, true, {values});"));
            }
        }
        let (members, [starts, merges, finishes]) = (
            indent_lines(members, 1),
            [starts, merges, finishes].map(|lines| indent_lines(lines, 2)),
        );
        source.text(format!(
            "struct Accumulators {{\n{members}    \
             DEVICE void start(const Edge& first) {{\n{starts}    }}\n    \
             DEVICE void merge(const Accumulators& others, u32 edge_count, u32 other_edge_count) {{\n{merges}    }}\n    \
             DEVICE void finish(const Args& args, u32 row, u32 edge_count, const FeatureIndex& feature) {{\n{finishes}    }}\n}};"
        ))
    }
}

impl Variant for MergeKernel {
    fn source(&self) -> Source {
        self.emit_definitions("graph_merge_chunks").text(include_str!("merge_chunks.cu"))
    }
}

impl EdgeLoopKernel {
    /// Emits `EdgeOperands`, which is loaded per edge, or `RowOperands`, which is loaded per task.
    fn emit_operands_struct(&self, is_per_edge: bool) -> String {
        let reads = self.instructions.iter().filter_map(|instruction| match instruction {
            Instruction::Read(access) if access.id_array.is_some() == is_per_edge => Some(access),
            _ => None,
        });
        let (members, loads): (Vec<_>, Vec<_>) = reads
            .map(|access| {
                let member = format!("array{}", access.array_index);
                (
                    format!("Fragment<{}> {member};", access.emit_template_arguments()),
                    format!("{member}.read({});", access.emit_location_arguments()),
                )
            })
            .unzip();
        let (name, parameter) = if is_per_edge {
            ("EdgeOperands", "const Edge& edge")
        } else {
            ("RowOperands", "u32 row")
        };
        let (members, loads) = (indent_lines(members, 1), indent_lines(loads, 2));
        format!(
            "struct {name} {{\n{members}    \
             DEVICE void read(const Args& args, {parameter}, const FeatureIndex& feature) {{\n{loads}    }}\n}};"
        )
    }

    fn emit_statement(&self, index: usize) -> String {
        let value = match &self.instructions[index] {
            Instruction::Read(ArrayAccess { array_index, element_kind, id_array, .. }) => {
                let operands = if id_array.is_some() { "edge_operands" } else { "row_operands" };
                let method = if *element_kind == ElementKind::Argmax {
                    "get_argmax_mask(edge)"
                } else {
                    "values()"
                };
                format!("{operands}.array{array_index}.{method}")
            }
            Instruction::Apply(_, operands, parameter) => {
                let operands: String =
                    operands.iter().map(|operand| format!(", v{operand}")).collect();
                format!(
                    "map_formula([](auto... x) {{ return formula{index}(x...); }}, args.parameters[{parameter}]{operands})"
                )
            }
            Instruction::Sum(terms, len_array) if self.is_blocked_sum => format!(
                "sum_blocked(args, args.arrays[{len_array}].len, feature, [&](const FeatureIndex& feature) {{\n        \
                 EdgeOperands edge_operands;\n        edge_operands.read(args, edge, feature);\n{}        return v{terms};\n    }})",
                indent_lines((0..index).map(|index| self.emit_statement(index)), 2)
            ),
            Instruction::Sum(terms, len_array) => {
                format!("sum_in_registers(args, v{terms}, args.arrays[{len_array}].len, feature)")
            }
            Instruction::Constant(bits) => {
                format!("Pack<C, 1>{{{{constant<C>({})}}}}", format_f64(f64::from_bits(*bits)))
            }
        };
        format!("const auto v{index} = {value};")
    }

    fn emit_process_edge(&self) -> String {
        let first = if self.is_blocked_sum { self.instructions.len() - 1 } else { 0 };
        let values = (first..self.instructions.len()).map(|index| self.emit_statement(index));
        let writes = self.writes.iter().map(|(value, access)| {
            format!(
                "write_values<{}>({}, edge.is_valid, v{value});",
                access.emit_template_arguments(),
                access.emit_location_arguments()
            )
        });
        let reductions = self.reduction_inputs.iter().enumerate();
        let reductions = reductions.map(|(index, [message, key])| {
            format!("accumulators.accumulator{index}.update(edge, v{message}, v{key});")
        });
        format!(
            "DEVICE void process_edge(const Args& args, const Edge& edge, const FeatureIndex& feature, \
             const RowOperands& row_operands, const EdgeOperands& edge_operands, Accumulators& accumulators) {{\n{}}}",
            indent_lines(values.chain(writes).chain(reductions), 1)
        )
    }
}

impl Variant for EdgeLoopKernel {
    fn source(&self) -> Source {
        let mut source =
            self.merge.emit_definitions("graph_edge_loop").constant("BATCH_SIZE", self.batch_size);
        for (index, instruction) in self.instructions.iter().enumerate() {
            if let Instruction::Apply(formula, ..) = instruction {
                source = source.formula(&format!("formula{index}"), *formula);
            }
        }
        source
            .text(self.emit_operands_struct(false))
            .text(self.emit_operands_struct(true))
            .text(self.emit_process_edge())
            .text(include_str!("edge_loop.cu"))
    }
}
