//! Runs an elementwise expression with no compiler: one block function per operation, on tiles whose
//! intermediate values stay in the L1 cache.

use kernels_spec::expression::Node;
use kernels_spec::{Expression, Function};

use super::formula::{Block, Blocks, Compute, Input, SEQUENTIAL_IDS};
use super::functions::get_blocks;
use crate::Result;
use crate::simd::{CACHE_LINE_BYTES, Cpu};
use crate::tensor::scratch::Scratch;

/// The total size of a tile's registers: half of a 32 KiB L1 cache, which also holds its operands.
const TOTAL_REGISTER_BYTES: usize = 16 << 10;

/// The bounds of one register. Below the first, calls of block functions dominate.
const REGISTER_BYTES: [usize; 2] = [1 << 10, 8 << 10];

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Operand(usize),
    Constant(usize),
    Register(usize),
}

struct Instruction {
    function: &'static Blocks,
    sources: Vec<Source>,
    /// The last instruction writes the output instead.
    register: usize,
}

/// A constant, in every lane of the widest vector of each compute type.
struct Splat([f32; CACHE_LINE_BYTES / 4], [f64; CACHE_LINE_BYTES / 8]);

/// An elementwise expression, as instructions on registers that each hold a tile.
pub struct Interpreter {
    instructions: Vec<Instruction>,
    constants: Vec<Splat>,
    register_count: usize,
}

impl Interpreter {
    /// `expression` must be valid and [elementwise](Expression::is_elementwise).
    pub fn new(expression: &Expression) -> Self {
        let nodes = expression.nodes();
        // Elementwise, a broadcast is its first argument, so the second is not computed for it.
        let mut aliases = Vec::with_capacity(nodes.len());
        for (id, node) in nodes.iter().enumerate() {
            aliases.push(if let Node::Apply(Function::Broadcast, [x, ..]) = *node {
                aliases[x]
            } else {
                id
            });
        }
        let root = aliases[nodes.len() - 1];
        let mut last_uses = vec![None; nodes.len()];
        last_uses[root] = Some(nodes.len());
        for id in (0..=root).rev() {
            for &argument in nodes[id].arguments() {
                last_uses[aliases[argument]] =
                    last_uses[aliases[argument]].or(last_uses[id].and(Some(id)));
            }
        }

        let mut interpreter =
            Self { instructions: Vec::new(), constants: Vec::new(), register_count: 0 };
        let (mut sources, mut free_registers) = (vec![Source::Operand(0); nodes.len()], Vec::new());
        for id in (0..=root).filter(|&id| last_uses[id].is_some()) {
            sources[id] = match nodes[id] {
                Node::Operand(index) => Source::Operand(index),
                Node::Constant(bits) => {
                    let value = f64::from_bits(bits);
                    interpreter.constants.push(Splat([value as f32; _], [value; _]));
                    Source::Constant(interpreter.constants.len() - 1)
                }
                node @ Node::Apply(function, _) => {
                    let arguments = node.arguments().iter().map(|&argument| aliases[argument]);
                    for argument in
                        arguments.clone().filter(|&argument| last_uses[argument] == Some(id))
                    {
                        if let Source::Register(register) = sources[argument]
                            && !free_registers.contains(&register)
                        {
                            free_registers.push(register);
                        }
                    }
                    let register = free_registers.pop().unwrap_or(interpreter.register_count);
                    interpreter.register_count = interpreter.register_count.max(register + 1);
                    let sources = arguments.map(|argument| sources[argument]).collect();
                    interpreter.instructions.push(Instruction {
                        function: get_blocks(function),
                        sources,
                        register,
                    });
                    Source::Register(register)
                }
                _ => unreachable!("the expression is elementwise"),
            };
        }
        if interpreter.instructions.is_empty() {
            let (function, sources) = (get_blocks(Function::Broadcast), vec![sources[root]; 2]);
            interpreter.instructions.push(Instruction { function, sources, register: 0 });
        }
        interpreter
    }

    /// Writes `row_count` contiguous rows of `len` values to `output`, which may be one of `inputs`.
    ///
    /// # Safety
    /// `compute` must be a float type. `inputs` must have an entry for each operand, and they and
    /// `output` must be valid for `row_count` rows of `len` values of it.
    pub unsafe fn run(
        &self,
        cpu: Cpu,
        compute: Compute,
        inputs: &[Input],
        output: *mut u8,
        [row_count, len]: [usize; 2],
    ) -> Result<()> {
        let [min_bytes, max_bytes] = REGISTER_BYTES;
        let register_bytes = (TOTAL_REGISTER_BYTES / self.register_count.max(1))
            .clamp(min_bytes, max_bytes)
            / min_bytes
            * min_bytes;
        let registers = Scratch::new(self.register_count, register_bytes)?;
        let tile_len = (register_bytes / compute.size()).min(len.max(1));
        let tile_row_count = (register_bytes / compute.size() / tile_len).min(SEQUENTIAL_IDS.len());
        for first_row in (0..row_count).step_by(tile_row_count) {
            for first_column in (0..len).step_by(tile_len) {
                let tile = Tile {
                    compute,
                    inputs,
                    registers: registers.start(),
                    register_bytes,
                    first_row,
                    first_column,
                    row_count: tile_row_count.min(row_count - first_row),
                    len: tile_len.min(len - first_column),
                };
                let output = output.wrapping_add((first_row * len + first_column) * compute.size());
                // SAFETY: the tile lies inside the rows that the caller guarantees, and fits a register.
                // It has whole rows or part of one, so its output is contiguous.
                unsafe { self.run_tile(cpu, &tile, output) };
            }
        }
        Ok(())
    }

    /// # Safety
    /// The inputs and registers of `tile`, and `output`, must be valid for its rows and columns.
    unsafe fn run_tile(&self, cpu: Cpu, tile: &Tile<'_>, output: *mut u8) {
        let get_register =
            |register: usize| tile.registers.wrapping_add(register * tile.register_bytes);
        let row_bytes = tile.len * tile.compute.size();
        let mut block = Block {
            inputs: [Input::sequential(output, 0); _],
            output,
            rows: 0,
            len: 0,
            parameter: 0.0,
        };
        for (index, instruction) in self.instructions.iter().enumerate() {
            // Registers are contiguous, so without an operand the tile is one long row.
            (block.rows, block.len) = (1, tile.row_count * tile.len);
            for (input, &source) in block.inputs.iter_mut().zip(&instruction.sources) {
                *input = match source {
                    Source::Register(register) => {
                        Input::sequential(get_register(register), row_bytes)
                    }
                    Source::Constant(index) => {
                        let Splat(f32s, f64s) = &self.constants[index];
                        let base = if tile.compute == Compute::F32 {
                            f32s.as_ptr().cast()
                        } else {
                            f64s.as_ptr().cast()
                        };
                        Input { step: 0, ..Input::sequential(base, 0) }
                    }
                    Source::Operand(index) => {
                        (block.rows, block.len) = (tile.row_count, tile.len);
                        let input = tile.inputs[index];
                        let base = input
                            .base
                            .wrapping_add(tile.first_column * input.step * tile.compute.size());
                        Input { base, ids: input.ids.wrapping_add(tile.first_row), ..input }
                    }
                };
            }
            let is_last = index + 1 == self.instructions.len();
            block.output = if is_last { output } else { get_register(instruction.register) };
            // SAFETY: the caller guarantees the operands, the registers and `output`. A constant is
            // one whole vector, and an earlier instruction wrote each register that is read.
            unsafe { instruction.function.apply(cpu, tile.compute, &block) };
        }
    }
}

/// A range of the rows and columns of a call of [`Interpreter::run`].
struct Tile<'a> {
    compute: Compute,
    inputs: &'a [Input],
    registers: *mut u8,
    register_bytes: usize,
    first_row: usize,
    first_column: usize,
    row_count: usize,
    len: usize,
}
