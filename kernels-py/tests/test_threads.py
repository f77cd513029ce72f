import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import make_features, make_random_graph
from torch.utils.data import DataLoader

import kernels_rs
from kernels_rs import ops

TIMEOUT_SECONDS = 120
requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.fixture
def workload():
    """Large enough to be shared between threads."""
    graph = make_random_graph(5_000, 100_000)
    x = make_features(graph, "u", 32, dtype=torch.float32).detach()
    yield graph, x, ops.copy_u_sum(graph, x).numpy()
    kernels_rs.set_num_threads(None)


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_results_do_not_depend_on_the_thread_count(workload, thread_count):
    graph, x, expected = workload
    kernels_rs.set_num_threads(thread_count)
    assert kernels_rs.get_num_threads() == thread_count
    assert np.array_equal(ops.copy_u_sum(graph, x), expected)
    assert np.array_equal(ops.copy_u_sum(graph, x.numpy()), expected)


def test_threads_share_a_graph_that_is_not_yet_sorted(workload):
    graph, x, expected = workload
    unsorted = kernels_rs.Graph(*graph.edges())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda operand: ops.copy_u_sum(unsorted, operand), [x, x.numpy()] * 8)
    assert all(np.array_equal(out, expected) for out in results)


def test_the_gil_is_released(workload):
    graph, x, _ = workload
    x, start, has_run = x.numpy(), threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: start.wait() and has_run.set())
    other.start()
    interval = sys.getswitchinterval()
    # Now the other thread runs only if this one releases the GIL.
    sys.setswitchinterval(1000)
    try:
        start.set()
        has_released_gil = any(
            ops.copy_u_sum(graph, x) is not None and has_run.is_set() for _ in range(2000)
        )
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert has_released_gil


@requires_fork
def test_data_loader_workers(workload):
    graph, x, expected = workload
    ops.copy_u_sum(graph, x.numpy())

    def collate(_):
        return ops.copy_u_sum(graph, x), ops.copy_u_sum(kernels_rs.Graph(*graph.edges()), x.numpy())

    loader = DataLoader(
        range(4),
        collate_fn=collate,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=TIMEOUT_SECONDS,
    )
    assert [np.array_equal(out, expected) for batch in loader for out in batch] == [True] * 8


@requires_fork
def test_forked_child_spawns_new_workers(workload):
    graph, x, expected = workload
    kernels_rs.set_num_threads(2)
    ops.copy_u_sum(graph, x.numpy())

    def run_child():
        assert np.array_equal(ops.copy_u_sum(graph, x).numpy(), expected)
        assert len(os.listdir("/proc/self/task")) > 1

    process = multiprocessing.get_context("fork").Process(target=run_child, daemon=True)
    process.start()
    process.join(TIMEOUT_SECONDS)
    assert process.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_tensor_calls_use_the_torch_thread_pool():
    program = """
import os, torch, kernels_rs as k
torch.set_num_threads(2)
edges, x = torch.randint(5000, (2, 100000)), torch.ones(5000, 64) * 2
before = len(os.listdir("/proc/self/task"))
k.ops.copy_u_sum(k.Graph(*edges, 5000, 5000), x)
assert len(os.listdir("/proc/self/task")) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
