//! Runs the threads of one block as fibers.
//!
//! A thread runs until it reaches a shuffle or barrier, and a warp until all of its lanes are at a
//! barrier, so code that lacks a barrier reads stale values. A shuffle or ballot that some lane of
//! the warp skips is an error.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

const WARP_SIZE: usize = 32;
const STACK_BYTES: usize = 128 << 10;

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(dead_code, reason = "constructed only in device.h")]
enum RequestKind {
    Barrier,
    Shuffle,
    Ballot,
    Fault,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Request {
    kind: RequestKind,
    line: u32,
    value: u32,
    lane: u32,
    fault: *const c_char,
}

/// The `blockIdx`, `blockDim` and `gridDim` of one block.
#[derive(Clone, Copy)]
pub struct Block {
    pub index: [u32; 3],
    pub block_dim: [u32; 3],
    pub grid_dim: [u32; 3],
}

#[repr(C)]
pub struct Thread<'a> {
    index: [u32; 3],
    block_index: [u32; 3],
    block_dim: [u32; 3],
    grid_dim: [u32; 3],
    wait: extern "C" fn(&Thread<'_>, &Request) -> u32,
    yielder: &'a Yielder<u32, Request>,
}

pub type KernelFn = unsafe extern "C" fn(&Thread<'_>, *const u8);

extern "C" fn wait(thread: &Thread<'_>, request: &Request) -> u32 {
    thread.yielder.suspend(*request)
}

#[derive(Clone, Copy)]
enum State {
    /// Holds the response to its last request.
    Ready(u32),
    Waiting(Request),
    Exited,
}

thread_local!(static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) });

struct Fiber {
    coroutine: ManuallyDrop<Coroutine<u32, Request, ()>>,
    state: State,
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: `coroutine` is not used after `drop`, and a kernel's stack has no destructors.
        let stack = unsafe {
            self.coroutine.force_reset();
            ManuallyDrop::take(&mut self.coroutine).into_stack()
        };
        STACKS.with_borrow_mut(|stacks| stacks.push(stack));
    }
}

impl Fiber {
    fn request(&self) -> Option<Request> {
        if let State::Waiting(request) = self.state { Some(request) } else { None }
    }
}

impl Block {
    /// # Safety
    /// `arguments` must point to the argument struct of `run`, and every address in it must be
    /// valid for the kernel's accesses.
    pub unsafe fn run(
        self,
        run: KernelFn,
        arguments: *const u8,
        is_reversed: bool,
    ) -> Result<(), String> {
        let Self { index: block_index, block_dim, grid_dim } = self;
        let start = |thread| {
            let stack = STACKS.with_borrow_mut(Vec::pop);
            let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("a stack"));
            let coroutine = Coroutine::with_stack(stack, move |yielder, _| {
                let index = [thread, 0, 0];
                let thread = Thread { index, block_index, block_dim, grid_dim, wait, yielder };
                // SAFETY: `Block::run` requires `arguments` to be valid for this kernel.
                unsafe { run(&thread, arguments) }
            });
            Fiber { coroutine: ManuallyDrop::new(coroutine), state: State::Ready(0) }
        };
        let mut fibers: Vec<Fiber> = (0..block_dim[0]).map(start).collect();
        loop {
            for warp in iterate_indices(fibers.len().div_ceil(WARP_SIZE), is_reversed) {
                let lanes = fibers.chunks_mut(WARP_SIZE).nth(warp).expect("a warp");
                run_warp(lanes, is_reversed).map_err(|fault| format!("warp {warp}, {fault}"))?;
            }
            let Some(first) = fibers.iter().find_map(Fiber::request) else { return Ok(()) };
            let waiting = || fibers.iter().filter_map(Fiber::request);
            if let Some(other) = waiting().find(|request| request.line != first.line) {
                return Err(format!(
                    "threads are at the barriers of lines {} and {}",
                    first.line, other.line
                ));
            }
            for fiber in fibers.iter_mut().filter(|fiber| fiber.request().is_some()) {
                fiber.state = State::Ready(0);
            }
        }
    }
}

fn iterate_indices(count: usize, is_reversed: bool) -> impl Iterator<Item = usize> {
    (0..count).map(move |step| if is_reversed { count - 1 - step } else { step })
}

/// Runs a warp until each lane has exited or is at a barrier.
fn run_warp(lanes: &mut [Fiber], is_reversed: bool) -> Result<(), String> {
    loop {
        for lane in iterate_indices(lanes.len(), is_reversed) {
            let fiber = &mut lanes[lane];
            let State::Ready(response) = fiber.state else { continue };
            fiber.state = match fiber.coroutine.resume(response) {
                CoroutineResult::Return(()) => State::Exited,
                CoroutineResult::Yield(Request {
                    kind: RequestKind::Fault, fault, line, ..
                }) => {
                    // SAFETY: `fault` points to a NUL-terminated string literal in device.h.
                    let fault = unsafe { CStr::from_ptr(fault) }.to_string_lossy();
                    return Err(format!("lane {lane}: {fault} at line {line}"));
                }
                CoroutineResult::Yield(request) => State::Waiting(request),
            };
        }

        let shuffle =
            |fiber: &Fiber| fiber.request().filter(|request| request.kind != RequestKind::Barrier);
        let requests: Vec<Request> = lanes.iter().filter_map(shuffle).collect();
        match requests.len() {
            0 => return Ok(()),
            WARP_SIZE => {}
            count => return Err(format!("only {count} lanes take part in a shuffle")),
        }
        if requests.iter().any(|request| request.kind != requests[0].kind) {
            return Err("lanes are at both a shuffle and a ballot".to_owned());
        }
        let ballot = requests.iter().rev().fold(0, |mask, request| mask << 1 | request.value & 1);
        for (fiber, request) in lanes.iter_mut().zip(&requests) {
            fiber.state = State::Ready(match request.kind {
                RequestKind::Ballot => ballot,
                _ => requests[request.lane as usize].value,
            });
        }
    }
}
