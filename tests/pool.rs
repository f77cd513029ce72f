//! Calls on a custom `Pool` that misbehaves. `set_pool` works once, so this is a separate binary.
#![cfg(feature = "graph")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kernels::extend::{Formula, Operands};
use kernels::graph::{Graph, Message, edge, src};
use kernels::{Lanes, Pool, Result};

#[derive(Clone, Copy, Debug)]
enum Behavior {
    RunsNothing,
    SwallowsPanics,
    SpawnsThreads,
    DropsJobs,
    PanicsInSpawn,
}

static BEHAVIOR: Mutex<Behavior> = Mutex::new(Behavior::RunsNothing);

struct FaultyPool;

impl Pool for FaultyPool {
    fn threads(&self) -> usize {
        3
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        let behavior = *BEHAVIOR.lock().unwrap();
        match behavior {
            Behavior::DropsJobs => {}
            Behavior::PanicsInSpawn => panic!("injected panic in spawn"),
            _ => drop(std::thread::spawn(job)),
        }
    }

    fn run_as_team(&self, _thread_count: usize, work: &(dyn Fn(usize) + Sync)) -> bool {
        let behavior = *BEHAVIOR.lock().unwrap();
        if let Behavior::SwallowsPanics = behavior {
            let _ = catch_unwind(AssertUnwindSafe(|| work(usize::MAX)));
        }
        matches!(behavior, Behavior::RunsNothing | Behavior::SwallowsPanics)
    }
}

static SHOULD_FAIL: AtomicBool = AtomicBool::new(false);

pub struct FailsOnce;

impl Formula for FailsOnce {
    const ARITY: usize = 2;

    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V {
        assert!(!SHOULD_FAIL.swap(false, Relaxed));
        operands.get(0)
    }
}

kernels::ops! { Flaky { value: FailsOnce(a, b), grad_lhs: |g| g, grad_rhs: |g| g } }

#[test]
fn call_on_faulty_pool_completes_or_panics() -> Result<()> {
    kernels::set_pool(&FaultyPool)?;
    assert!(kernels::set_pool(&FaultyPool).is_err());
    let ids = Vec::from_iter(0..50_000u32);
    let graph = Graph::from_edges(&ids, &ids, ids.len(), ids.len())?;
    let x = Vec::from_iter(ids.iter().map(|&id| id as f32));
    let call = graph.sum(Message::new(Flaky, src(&x), edge(&x)));
    let panics = || catch_unwind(AssertUnwindSafe(|| call.run())).is_err();

    *BEHAVIOR.lock().unwrap() = Behavior::PanicsInSpawn;
    assert!(panics());
    for behavior in [
        Behavior::RunsNothing,
        Behavior::SwallowsPanics,
        Behavior::SpawnsThreads,
        Behavior::DropsJobs,
    ] {
        *BEHAVIOR.lock().unwrap() = behavior;
        SHOULD_FAIL.store(true, Relaxed);
        assert!(panics(), "{behavior:?}");
        assert_eq!(*call.run()?, x, "{behavior:?}");
    }
    Ok(())
}
