//! Reduces narrow rows by an unsorted index, into a *table* that has an accumulator's state for each
//! group and column.
//!
//! Consecutive rows may update one state, so the loops are scalar across rows, and one instance
//! serves every instruction set.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::arguments::{Inputs, NO_ARGMAX, Outputs, RowView};
use super::spmm_narrow::combine;
use super::vtable::LoopFn;
use crate::Element;
use crate::graph::accumulators::Accumulator;
use crate::simd::{Cpu, Primitive, Scalar, Vector, base, prefetch};
use crate::tensor::index::IndexBits;

/// The most columns that one loop updates.
pub const MAX_SCATTER_WIDTH: usize = 8;

/// The distance, in rows, at which the states of a large table are prefetched.
const PREFETCH_DISTANCE: usize = 24;

/// Consecutive rows of values, and the group of each.
pub struct ScatterBlock<'a> {
    /// It is prefetched if it `exceeds_l2`.
    pub table: RowView,
    /// Of the compute dtype.
    pub values: RowView,
    /// The group of each row, and of any later rows. They need not be valid.
    pub ids: IndexBits<'a>,
    /// At most the row count of `table`.
    pub id_bound: usize,
    /// The loop sets it, and stops, at an id that is not below `id_bound`.
    pub has_invalid_id: &'a AtomicBool,
    /// The argmax of the first row.
    pub first_row: u32,
    pub row_count: usize,
}

type AddFn = unsafe fn(&ScatterBlock<'_>);

/// The loops of one accumulator. Each `usize` is a number of states.
#[derive(Clone, Copy, Debug)]
pub struct ScatterLoops {
    pub part_count: usize,
    pub state_size: usize,
    pub start: unsafe fn(*mut u8, usize),
    /// Entry `n` updates the first `n + 1` columns. Entry 0 is present.
    pub add: [Option<AddFn>; MAX_SCATTER_WIDTH],
    /// Merges the second table, which has later rows, into the first.
    pub merge: unsafe fn(*mut u8, *const u8, usize),
    /// Whether a state equals the initial one, so that its group may be empty.
    pub has_initial_state: unsafe fn(*const u8, usize) -> bool,
    /// Writes results of the compute dtype. Its operands are the table and, if it is present, a `u32`
    /// count for each group. A mean needs the counts. Without them or an argmax, no group is empty.
    pub finish: LoopFn,
}

type State<A, C> = <A as Accumulator>::State<Scalar<C>>;

impl ScatterLoops {
    /// For values and results of type `T`, and states of type `C`. A loop for each width is faster
    /// than several narrower ones, but costs build time.
    pub const fn new<A: Accumulator, T: Element, C: Primitive, const HAS_EVERY_WIDTH: bool>() -> Self
    {
        macro_rules! list_loops {
            ($($width:literal)*) => {[$(
                match HAS_EVERY_WIDTH || usize::is_power_of_two($width) && $width * A::PART_COUNT <= 4 {
                    true => Some(add::<A, T, C, $width> as AddFn),
                    false => None,
                }
            ),*]};
        }
        Self {
            part_count: A::PART_COUNT,
            state_size: size_of::<State<A, C>>(),
            start: start::<A, C>,
            add: list_loops!(1 2 3 4 5 6 7 8),
            merge: merge::<A, C>,
            has_initial_state: has_initial_state::<A, C>,
            finish: finish::<A, T, C>,
        }
    }
}

// An argmax is bit-cast into a lane, where only selects operate on it.

#[inline(always)]
fn to_lane<C: Primitive>(id: u32) -> Scalar<C> {
    match size_of::<C>() {
        4 => unsafe { std::mem::transmute_copy(&id) },
        _ => unsafe { std::mem::transmute_copy(&u64::from(id)) },
    }
}

#[inline(always)]
fn get_argmax<A: Accumulator, C: Primitive>(state: State<A, C>) -> u32 {
    let lane = state[A::PART_COUNT - 1];
    match size_of::<C>() {
        4 => unsafe { std::mem::transmute_copy(&lane) },
        _ => unsafe { std::mem::transmute_copy::<_, u64>(&lane) as u32 },
    }
}

/// Makes `later_row` the argmax of a state that has no row yet. A value that equals the identity
/// would not replace it.
#[inline(always)]
fn initialize_argmax<A: Accumulator, C: Primitive>(
    mut state: State<A, C>,
    later_row: u32,
) -> State<A, C> {
    if const { A::HAS_ARGMAX } {
        state[A::PART_COUNT - 1] = to_lane(get_argmax::<A, C>(state).min(later_row));
    }
    state
}

unsafe fn start<A: Accumulator, C: Primitive>(table: *mut u8, len: usize) {
    unsafe { std::slice::from_raw_parts_mut(table.cast::<State<A, C>>(), len) }
        .fill(A::start(to_lane(NO_ARGMAX)));
}

unsafe fn add<A: Accumulator, T: Element, C: Primitive, const WIDTH: usize>(
    block: &ScatterBlock<'_>,
) {
    match block.ids {
        IndexBits::U32(ids) => unsafe { add_by_ids::<A, T, C, _, WIDTH>(block, ids) },
        IndexBits::U64(ids) => unsafe { add_by_ids::<A, T, C, _, WIDTH>(block, ids) },
    }
}

#[inline(always)]
unsafe fn add_by_ids<
    A: Accumulator,
    T: Element,
    C: Primitive,
    I: Copy + Into<u64>,
    const WIDTH: usize,
>(
    block: &ScatterBlock<'_>,
    ids: &[I],
) {
    let ScatterBlock { table, values, id_bound, has_invalid_id, first_row, row_count, .. } = *block;
    let (block_ids, later_ids) =
        (&ids[..row_count], ids.get(PREFETCH_DISTANCE..).unwrap_or_default());
    macro_rules! add_row {
        ($row:expr) => {{
            // The id that is checked must be the one that is used, even if foreign code writes to it.
            let group: u64 = unsafe { std::ptr::read_volatile(&block_ids[$row]) }.into();
            if group >= id_bound as u64 {
                std::hint::cold_path();
                return has_invalid_id.store(true, Relaxed);
            }
            let (states, messages) = (table.skip_rows(group as usize), values.skip_rows($row));
            let row_id = first_row.wrapping_add($row as u32);
            unsafe { update_states::<A, T, C, WIDTH>(states.base.cast(), messages.base.cast(), row_id) };
        }};
    }
    // A branch in one loop would slow the tables that need no prefetch. Wide rows gain too little.
    let is_prefetched = const { WIDTH <= 2 } && table.exceeds_l2;
    let prefetched_count = if is_prefetched { row_count.min(later_ids.len()) } else { 0 };
    for row in 0..prefetched_count {
        prefetch(table.skip_rows(later_ids[row].into() as usize).base);
        add_row!(row);
    }
    for row in prefetched_count..row_count {
        add_row!(row);
    }
}

#[inline(always)]
unsafe fn update_states<A: Accumulator, T: Element, C: Primitive, const WIDTH: usize>(
    address: *mut [State<A, C>; WIDTH],
    messages: *const [T; WIDTH],
    row_id: u32,
) {
    let (mut states, messages) = unsafe { (address.read(), messages.read()) };
    for column in 0..WIDTH {
        let (state, message) = (&mut states[column], Scalar::<C>(messages[column].cast()));
        if const { is_float_reducer::<A, C>() } {
            state[0] = combine_in_vector::<A, C>(state[0], message);
        } else {
            let earlier = initialize_argmax::<A, C>(*state, row_id);
            *state = A::add(earlier, message, to_lane(row_id), message);
        }
    }
    unsafe { address.write(states) };
}

/// Whether `A` has one float part, and is not a sum.
const fn is_float_reducer<A: Accumulator, C: Primitive>() -> bool {
    C::DTYPE.is_float() && A::PART_COUNT == 1 && !A::IS_SUM
}

/// A scalar maximum of floats compiles to a branch, which small groups mispredict.
#[inline(always)]
fn combine_in_vector<A: Accumulator, C: Primitive>(
    earlier: Scalar<C>,
    later: Scalar<C>,
) -> Scalar<C> {
    Scalar(combine::<A, _>(Vector::splat(base(), earlier.0), Vector::splat(base(), later.0)).0[0])
}

unsafe fn merge<A: Accumulator, C: Primitive>(table: *mut u8, later: *const u8, len: usize) {
    let states = unsafe { std::slice::from_raw_parts_mut(table.cast::<State<A, C>>(), len) };
    let later = unsafe { std::slice::from_raw_parts(later.cast::<State<A, C>>(), len) };
    for (state, &later) in states.iter_mut().zip(later) {
        if const { is_float_reducer::<A, C>() } {
            state[0] = combine_in_vector::<A, C>(state[0], later[0]);
            continue;
        }
        let earlier = initialize_argmax::<A, C>(*state, get_argmax::<A, C>(later));
        // No accumulator with these loops reads the counts.
        *state = A::merge(earlier, later, [Scalar(C::one()); 2]);
    }
}

unsafe fn has_initial_state<A: Accumulator, C: Primitive>(table: *const u8, len: usize) -> bool {
    let initial = A::start(to_lane::<C>(NO_ARGMAX))[0];
    let states = unsafe { std::slice::from_raw_parts(table.cast::<State<A, C>>(), len) };
    states.iter().fold(false, |has_initial, state| has_initial | (state[0] == initial))
}

unsafe fn finish<A: Accumulator, T: Element, C: Primitive>(
    _: Cpu,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    let Inputs { sources: [table, counts, ..], width, .. } = *inputs;
    let Outputs { arrays: [results, argmax, ..], row_count, epilogue, .. } = *outputs;
    let empty_value: T = C::from_f64(epilogue.empty_value).cast();
    for column in 0..width {
        for row in 0..row_count {
            let mut state =
                unsafe { table.skip_rows(row).base.cast::<State<A, C>>().add(column).read() };
            let count = match counts.is_present() {
                true => unsafe { counts.skip_rows(row).base.cast::<u32>().read() },
                false => u32::from(!A::HAS_ARGMAX || get_argmax::<A, C>(state) != NO_ARGMAX),
            };
            let divisor = Scalar::<C>(count.max(1).cast());
            if epilogue.is_mean {
                state = A::average(state, divisor);
            }
            if results.is_present() {
                let result = A::finish(state, divisor, divisor)[0].0.cast();
                let result = std::hint::select_unpredictable(count == 0, empty_value, result);
                unsafe { results.skip_rows(row).base.cast::<T>().add(column).write(result) };
            }
            if const { A::HAS_ARGMAX } && argmax.is_present() {
                let row_id = get_argmax::<A, C>(state);
                unsafe { argmax.skip_rows(row).base.cast::<u32>().add(column).write(row_id) };
            }
        }
    }
}
