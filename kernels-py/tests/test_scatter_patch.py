"""`patch_torch_scatter()`, as other packages see it."""

import importlib
import importlib.metadata
import importlib.util
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kernels_rs import patch_torch_scatter, unpatch_torch_scatter
from kernels_rs import torch_scatter as ts

SRC, INDEX = torch.tensor([1.0, 5, 4]), torch.tensor([0, 0, 1])
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="needs TorchScript")


def get_modules():
    return {
        name: module for name, module in sys.modules.items() if name.startswith("torch_scatter")
    }


@pytest.fixture(autouse=True)
def restore_modules():
    modules = get_modules()
    for name in modules:
        del sys.modules[name]
    yield
    unpatch_torch_scatter()
    for name in get_modules():
        del sys.modules[name]
    sys.modules.update(modules)


@pytest.fixture
def installed_package(tmp_path, monkeypatch):
    """Another `torch_scatter`, with version 1.0, on `sys.path`."""
    for name, text in {
        "torch_scatter/__init__.py": "from . import utils, extra\n",
        "torch_scatter/utils.py": "",
        "torch_scatter/extra.py": "",
        "torch_scatter-1.0.dist-info/METADATA": "Name: torch_scatter\nVersion: 1.0\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)


def test_imports():
    patch_torch_scatter()
    import torch_scatter.composite.std
    import torch_scatter.testing
    from torch_scatter.composite import scatter_softmax
    from torch_scatter.composite.logsumexp import scatter_logsumexp
    from torch_scatter.scatter import broadcast, scatter_add
    from torch_scatter.segment_coo import gather_coo
    from torch_scatter.segment_csr import gather_csr

    assert torch_scatter is ts
    assert torch_scatter.composite.std.scatter_std is ts.scatter_std
    assert torch.float64 in torch_scatter.testing.grad_dtypes
    assert broadcast is torch_scatter.utils.broadcast
    for function in (scatter_softmax, scatter_logsumexp, scatter_add, gather_coo, gather_csr):
        assert function is getattr(ts, function.__name__)
    # Importing a submodule must not replace the function of the same name.
    assert torch_scatter.scatter(SRC, INDEX).tolist() == [6, 4]
    assert pickle.loads(b"ctorch_scatter.scatter\nscatter_max\n.") is ts.scatter_max
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("torch_scatter.missing")


def test_manual_example():
    manual = (Path(__file__).parents[2] / "docs" / "torch-scatter.md").read_text()
    names = {}
    exec(manual.split("```python\n")[1].split("```")[0], names)
    assert (names["values"].tolist(), names["argmax"].tolist()) == ([5, 0, 4], [1, 3, 2])


def test_discovery():
    pytest_version = importlib.metadata.version("pytest")
    patch_torch_scatter()
    assert importlib.util.find_spec("torch_scatter").origin == ts.__file__
    assert importlib.util.find_spec("torch_scatter.composite.std") is not None
    for name in ("torch_scatter", "torch-scatter", "Torch.Scatter"):
        assert importlib.metadata.version(name) == ts.__version__
    assert "torch_scatter" in [package.name for package in importlib.metadata.distributions()]
    assert importlib.metadata.version("pytest") == pytest_version
    assert importlib.metadata.entry_points(group="console_scripts", name="pytest")


@pytest.mark.parametrize("is_imported", [False, True])
def test_an_installed_package_is_hidden_and_restored(installed_package, is_imported):
    if is_imported:
        importlib.import_module("torch_scatter")
    modules, finders = get_modules(), list(sys.meta_path)
    with patch_torch_scatter():
        assert importlib.import_module("torch_scatter") is ts
        assert importlib.import_module("torch_scatter.utils") is ts.utils
        assert importlib.util.find_spec("torch_scatter.extra") is None
        assert importlib.metadata.version("torch_scatter") == ts.__version__
    assert (get_modules(), sys.meta_path) == (modules, finders)
    assert hasattr(importlib.import_module("torch_scatter"), "extra")
    assert importlib.metadata.version("torch_scatter") == "1.0"


def test_only_the_first_patch_is_undone_by_its_block():
    with patch_torch_scatter():
        with patch_torch_scatter():
            pass
        assert importlib.import_module("torch_scatter") is ts
    assert not get_modules()


def test_torch_ops():
    ops = torch.ops.torch_scatter
    was_registered = hasattr(ops, "scatter_max")
    with patch_torch_scatter():
        values, argmax = ops.scatter_max(SRC, INDEX, 0, None, None)
        assert (values.tolist(), argmax.tolist()) == ([5, 4], [1, 2])
        assert ops.segment_sum_csr(SRC, torch.tensor([0, 2]), None).tolist() == [6]
        assert isinstance(ops.cuda_version(), int)
    assert hasattr(ops, "scatter_max") == was_registered


@needs_torchscript
def test_torchscript():
    def accumulate(src: torch.Tensor, index: torch.Tensor, out: torch.Tensor):
        ts.scatter_add(src, index, out=out)
        return ts.scatter(src, index, dim=0, reduce="mean") + ts.scatter_max(src, index)[0]

    patch_torch_scatter()
    scripted, src = torch.jit.script(accumulate), SRC.clone().requires_grad_()
    # The executor optimizes a function after its first calls.
    for _ in range(3):
        out = torch.zeros(2)
        result = scripted(src, INDEX, out)
        assert (result.tolist(), out.tolist()) == ([8, 8], [6, 4])
        assert torch.autograd.grad(result.sum(), src)[0].tolist() == [0.5, 1.5, 2]


PYG_PROGRAM = """
import torch
from torch.testing import assert_close

import kernels_rs

kernels_rs.patch_torch_scatter()
import torch_geometric as pyg

def compute_results():
    torch.manual_seed(0)
    x, ptr = torch.randn(6, 4, requires_grad=True), torch.tensor([0, 2, 2, 6])
    masked = x.masked_fill(torch.arange(6)[:, None] < 3, -torch.inf)
    edge_index = torch.tensor([[0, 1, 2, 3, 4], [1, 1, 3, 3, 5]])
    results = [pyg.utils.segment(x, ptr, name) for name in ("sum", "mean", "min", "max", "prod")]
    results += [pyg.utils.segment(masked, ptr, "max"), pyg.utils.softmax(masked, ptr=ptr)]
    for layer in (pyg.nn.GCNConv(4, 4), pyg.nn.SAGEConv(4, 4, aggr="max")):
        results += [layer(x, edge_index), torch.jit.script(layer)(x, edge_index)]
    results.append(torch.jit.script(pyg.utils.softmax)(x, ptr=ptr))
    return results, [torch.autograd.grad(y.square().sum(), x, retain_graph=True) for y in results]

assert pyg.typing.torch_scatter is kernels_rs.torch_scatter
patched = compute_results()
pyg.typing.WITH_TORCH_SCATTER = False
assert_close(patched, compute_results())
"""


@needs_torchscript
@pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="needs PyG")
def test_pyg_keeps_its_results():
    subprocess.run([sys.executable, "-c", PYG_PROGRAM], check=True)
