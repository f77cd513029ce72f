"""Traces depend only on tensors and constants: `make_fx`, `torch.export` and `opcheck`."""

import gc
import io
import subprocess
import sys
from unittest import mock

import pytest
import torch
from calls import CALLS, compute_loss, make_call
from support import make_features, make_random_graph, needs_recent_torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from kernels_rs import Graph, _native, ops, reduce, torch_scatter


class OpRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if op.namespace == "kernels_rs":
            self.calls.append((op, arguments))
        return op(*arguments, **(options or {}))


def run_step(call, *inputs):
    outputs = call(*inputs)
    return outputs, torch.autograd.grad(compute_loss(outputs[:1]), inputs)


@needs_recent_torch
@pytest.mark.parametrize("name", CALLS)
def test_fake_outputs_match_real_ones(graph, name):
    call, inputs = make_call(graph, name, torch.bfloat16)
    with OpRecorder() as recorder:
        actual = run_step(call, *inputs)
    assert_close(actual, run_step(call, *inputs), rtol=0, atol=0)
    assert len(recorder.calls) >= 2
    for op, arguments in recorder.calls:
        torch.library.opcheck(op, arguments, test_utils=["test_schema", "test_faketensor"])


@needs_recent_torch
@pytest.mark.parametrize(
    "name",
    ["argmax", "mapped mul sum", "edge_softmax", "gat", "scatter_max", "expression gated sum"],
)
def test_opcheck_with_gradients(graph, name):
    call, inputs = make_call(graph, name)
    with OpRecorder() as recorder:
        run_step(call, *inputs)
    for op, arguments in recorder.calls:
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), arguments
        )
        assert set(torch.library.opcheck(op, leaves).values()) == {"SUCCESS"}


class Model(torch.nn.Module):
    def __init__(self, has_size=True):
        super().__init__()
        self.has_size, self.linear = has_size, torch.nn.Linear(3, 3)

    def forward(self, x, edge_index):
        g = Graph.from_edge_index(edge_index, x.shape[0] if self.has_size else None)
        weights = ops.edge_softmax(g, ops.u_dot_v(g, x, x))
        x = ops.u_mul_e_max(g, self.linear(x), weights)
        return x + torch_scatter.scatter_mean(weights, edge_index[0], 0, dim_size=g.num_src)


def make_model_inputs(node_count, edge_count):
    edge_index = torch.randint(node_count, (2, edge_count))
    edge_index[0, 0] = node_count - 1
    return torch.randn(node_count, 3), edge_index


def assert_same_step(traced, model, inputs):
    x = inputs[0].clone().requires_grad_()
    actual, expected = (run_step(lambda x, f=f: [f(x, inputs[1])], x) for f in (traced, model))
    assert_close(actual, expected)


@pytest.mark.parametrize("has_size", [True, False])
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_follows_edge_index(has_size, pre_dispatch):
    model = Model(has_size)
    traced = make_fx(model, pre_dispatch=pre_dispatch)(*make_model_inputs(6, 11))
    assert_same_step(traced, model, make_model_inputs(6, 11))


def test_pre_dispatch_tracing_follows_features(graph):
    x, y = torch.randn(2, 5, 3)
    traced = make_fx(lambda x: ops.copy_u_sum(graph, x), pre_dispatch=True)(x)
    assert_close(traced(y), ops.copy_u_sum(graph, y))
    with pytest.raises(NotImplementedError, match="only graph ops"):
        make_fx(lambda x: reduce(x, "sum"), pre_dispatch=True)(x)


@needs_recent_torch
def test_a_symbolic_trace_of_a_product_serves_larger_groups():
    def get_gradient(x, edge_index):
        graph = Graph.from_edge_index(edge_index, x.shape[0])
        return torch.func.grad(lambda x: ops.copy_u_prod(graph, x).sum())(x)

    x, edge_index = torch.full((3,), 2.0), torch.zeros(2, 9, dtype=torch.long)
    traced = make_fx(get_gradient, tracing_mode="symbolic")(x, edge_index[:, :4].clone())
    assert traced(x, edge_index).tolist() == [9 * 2**8, 0, 0]


def test_arrays_of_a_traced_graph_are_refused():
    with pytest.raises(NotImplementedError, match="not available as arrays"):
        make_fx(lambda ids: Graph(ids, ids).in_degrees())(torch.arange(3))


def export_model(model, strict=False):
    shapes = {0: torch.export.Dim("nodes")}, {1: torch.export.Dim("edges")}
    if not model.has_size:
        shapes = {0: torch.export.Dim.DYNAMIC}, shapes[1]
    return torch.export.export(
        model, make_model_inputs(6, 11), dynamic_shapes=shapes, strict=strict
    )


@needs_recent_torch
@pytest.mark.parametrize("has_size", [True, False])
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes(has_size, strict):
    model = Model(has_size)
    program = export_model(model, strict)
    for module in (program.module(), program.run_decompositions().module()):
        assert_same_step(module, model, make_model_inputs(20, 70))


class FixedGraphModel(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.graph = graph

    def forward(self, x):
        return ops.copy_u_max(self.graph, x)


@needs_recent_torch
def test_export_leaves_no_fake_tensor_in_a_graph(graph):
    other, x = make_random_graph(5, 9), torch.randn(5, 2)
    torch.export.export(FixedGraphModel(graph), (x,))
    for g in (graph, other):
        actual = torch.compile(ops.copy_u_max, backend="aot_eager", fullgraph=True)(g, x)
        assert type(actual) is torch.Tensor and actual.equal(ops.copy_u_max(g, x))


@needs_recent_torch
@pytest.mark.parametrize("imports", ["torch, kernels_rs", "kernels_rs, torch"])
def test_saved_program_and_graph_load_in_a_new_process(graph, tmp_path, imports):
    model, inputs, x = Model(), make_model_inputs(9, 30), torch.randn(5, 2)
    torch.export.save(export_model(model), tmp_path / "model.pt2")
    torch.export.save(torch.export.export(FixedGraphModel(graph), (x,)), tmp_path / "fixed.pt2")
    torch.save((graph, inputs, x, model(*inputs), ops.copy_u_max(graph, x)), tmp_path / "data.pt")
    script = f"""
import {imports}
graph, inputs, x, model_result, fixed_result = torch.load("data.pt")
assert torch.export.load("model.pt2").module()(*inputs).allclose(model_result)
assert torch.export.load("fixed.pt2").module()(x).equal(fixed_result)
assert kernels_rs.ops.copy_u_max(graph, x).equal(fixed_result)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_import_does_not_import_torch_or_its_compiler():
    script = """
import importlib.util, sys, kernels_rs
assert importlib.util.find_spec("torch") and "torch" not in sys.modules
import torch
assert torch.ops.kernels_rs.forward and "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_recent_torch
def test_torch_load_of_an_empty_graph():
    file = io.BytesIO()
    torch.save(Graph([], []), file)
    assert repr(torch.load(io.BytesIO(file.getvalue()))) == "Graph(0 -> 0 nodes, 0 edges)"


@needs_recent_torch
def test_a_structure_is_built_once_and_rebuilt_when_its_indices_change():
    model, (x, edge_index) = Model(), make_model_inputs(6, 11)
    traced = make_fx(model)(*make_model_inputs(6, 11))
    with mock.patch("kernels_rs._traced_edges._native", wraps=_native) as spy:
        for build_count in (1, 1):
            assert_same_step(traced, model, (x, edge_index))
            assert spy.Structure.from_edges.call_count == build_count
        edge_index.numpy()[1] = 2
        assert_same_step(traced, model, (x, edge_index))
        assert spy.Structure.from_edges.call_count == 2


def test_structures_are_freed_with_their_indices():
    from kernels_rs._traced_edges import _STRUCTURES

    traced = make_fx(Model())(*make_model_inputs(6, 11))
    gc.collect()
    count, losses = len(_STRUCTURES), []
    for _ in range(3):
        losses.append(traced(*make_model_inputs(6, 11)).sum())
        losses[-1].backward()
    gc.collect()
    assert len(_STRUCTURES) <= count


def test_an_index_that_changes_before_backward_is_not_used_silently():
    x, index = torch.randn(4, requires_grad=True), torch.tensor([0, 1, 1, 0])
    traced = make_fx(lambda x, index: torch_scatter.scatter_sum(x, index, 0, dim_size=2))(x, index)
    out = traced(x, index)
    index.numpy()[:] = 1
    assert torch.autograd.grad(out[0], x)[0].tolist() == [1, 0, 0, 1]


def test_meta_and_fake_tensors_give_shapes(graph):
    x = make_features(graph, "u", 2).detach().to("meta").requires_grad_()
    out = ops.copy_u_max(graph, x)
    assert out.is_meta and out.shape == (4, 2)
    assert torch.autograd.grad(out.sum(), x)[0].shape == (5, 2)
    with FakeTensorMode():
        g = Graph(*torch.zeros(2, 7, dtype=torch.long), 5, 4)
        assert ops.u_dot_v(g, torch.ones(5, 2), torch.ones(4, 2)).shape == (7, 1)
