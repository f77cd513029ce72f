"""Installing the patch, its cache and its report, and `python -m kernels_rs`."""

import gc
import subprocess
import sys
import weakref
from unittest import mock

import pytest
import torch
from pyg_support import NODE_COUNT, WIDTH, make_edges, patch_all_sizes, pyg

import kernels_rs
from kernels_rs._pyg import cache, scope

conv, scatter = pyg.nn, pyg.utils.scatter


def list_hooks():
    return [scatter, conv.aggr.base.scatter, conv.MessagePassing._index_select_safe]


def test_patch_reaches_imported_names_and_is_undone():
    before = list_hooks()
    with kernels_rs.patch_pyg():
        assert [hook.__wrapped__ for hook in list_hooks()] == before
        with kernels_rs.patch_pyg():
            pass
        assert [hook.__wrapped__ for hook in list_hooks()] == before
    assert list_hooks() == before


def test_unexpected_hook_warns_and_patches_nothing():
    before = list_hooks()
    with (
        mock.patch.object(pyg.utils, "softmax", lambda src, index, temperature: None),
        pytest.warns(UserWarning, match=r"not patched: expected softmax\(src, index, ptr"),
        kernels_rs.patch_pyg(),
    ):
        assert list_hooks() == before


def test_a_graph_is_built_once_though_layers_rebuild_edge_index():
    model = conv.GAT(WIDTH, WIDTH, 3)
    x, edge_index = torch.randn(NODE_COUNT, WIDTH), make_edges()
    with patch_all_sizes(), mock.patch.object(scope, "Graph", wraps=scope.Graph) as build:
        for _ in range(3):
            model(x, edge_index.clone()).sum().backward()
    assert build.call_count == 1


def test_a_call_keeps_nothing_alive():
    layer, edge_index = conv.GATConv(WIDTH, WIDTH, add_self_loops=False), make_edges()
    x = torch.randn(NODE_COUNT, WIDTH)
    references = [weakref.ref(value) for value in (layer, x, edge_index)]
    with patch_all_sizes():
        layer(x, edge_index).sum().backward()
        del layer, x, edge_index
        gc.collect()
        assert [reference() for reference in references] == [None] * 3


def test_cache_is_bounded_and_keeps_what_is_reused():
    def look_up(key):
        return store.get_or_create(key, lambda: (created.append(key), cache.MAX_NEW_BYTES // 4))

    store, created = cache.Cache(), []
    for epoch in range(4):
        for key in [*range(20), *(f"batch {epoch} {index}" for index in range(100))]:
            look_up(key)
    assert [created.count(key) for key in range(20)] == [2] * 20
    for key in [*range(500)] * 2:
        look_up(key)
    assert len(store._new.entries) == cache.MIN_ENTRY_COUNT
    assert store._reused.byte_count <= cache.MAX_REUSED_BYTES


def test_report_names_each_layer_and_the_cause():
    model = torch.nn.ModuleDict(
        {
            "weighted": conv.GCNConv(64, 64),
            "mlp": conv.EdgeConv(torch.nn.Linear(128, 64)),
            "small": conv.SAGEConv(64, 64),
        }
    )
    x, edge_index = torch.randn(100, 64), torch.randint(100, (2, 9000))
    with kernels_rs.patch_pyg():
        for name, layer in model.items():
            layer(x, edge_index[:, :2000] if name == "small" else edge_index)
    assert kernels_rs.report_pyg(model).splitlines() == [
        "weighted: GCNConv",
        "     1 fused: sum of edge * src",
        "mlp: EdgeConv",
        "     1 stored 64 per edge, for `cat`: dst",
        "     1 stored 64 per edge, for `cat`: src - dst",
        "     1 fused: max of stored messages",
        "small: SAGEConv",
        "     1 stock gather: too few edges for width 64",
    ]


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=200)


def test_script_runs_with_the_patches(tmp_path):
    (tmp_path / "sibling.py").write_text("WIDTH = 64")
    (tmp_path / "train.py").write_text(
        """
import sys
assert "torch" not in sys.modules
import torch, torch_geometric
from sibling import WIDTH
from torch_scatter import scatter_add
layer = torch_geometric.nn.SAGEConv(WIDTH, 2)
layer(torch.randn(99, WIDTH), torch.randint(99, (2, 9000)))
print(__name__, sys.argv[1:], scatter_add.__module__, torch_geometric.typing.WITH_TORCH_SCATTER)
sys.exit(3)
"""
    )
    result = run_python("-m", "kernels_rs", "--report", tmp_path / "train.py", "--report", "-h")
    assert result.returncode == 3, result.stderr
    name, arguments = "__main__", "['--report', '-h']"
    assert result.stdout.startswith(f"{name} {arguments} kernels_rs.") and "False" in result.stdout
    assert "1 fused: mean of src" in result.stderr
    missing = run_python("-m", "kernels_rs", tmp_path / "missing.py")
    assert missing.returncode == 2 and "missing.py: no such file" in missing.stderr


def test_script_spawns_a_process_and_pickles_at_exit(tmp_path):
    (tmp_path / "train.py").write_text(
        """
import atexit, multiprocessing, os, pickle
from torch_scatter import scatter_add

class Options: ...

if __name__ == "__main__":
    os.chdir(os.path.dirname(__file__))
    atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Options()))).__name__))
    child = multiprocessing.get_context("spawn").Process(target=Options)
    child.start(), child.join()
    print(child.exitcode)
"""
    )
    command = [sys.executable, "-m", "kernels_rs", "train.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["0", "Options"]


DISTRIBUTED_SCRIPT = """
import os, sys, torch, torch.distributed as dist, torch.distributed.nn, kernels_rs
from torch_geometric.nn import GAT

def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        (sum(model(*batch).sin().mean() for batch in batches) / len(batches)).backward()
        optimizer.step()
    return [*model.parameters()]

def create_model():
    torch.manual_seed(1)
    return GAT(32, 32, 2, heads=2, v2=True).double()

torch.manual_seed(0)
batches = [(torch.randn(200, 32).double(), torch.randint(200, (2, 12000))) for _ in range(2)]
rank, expected = int(sys.argv[2]), train(create_model(), batches)
dist.init_process_group("gloo", sys.argv[1], world_size=2, rank=rank)
with kernels_rs.patch_pyg():
    model = torch.nn.parallel.DistributedDataParallel(create_model())
    torch.testing.assert_close(train(model, batches[rank : rank + 1]), expected)
assert "fused: sum of" in kernels_rs.report_pyg(model)
del model
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_match_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [sys.executable, "-c", DISTRIBUTED_SCRIPT, (tmp_path / "ranks").as_uri()]
    processes = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
