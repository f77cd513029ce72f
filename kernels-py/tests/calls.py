"""One small call of every differentiable operation, for tests of autograd and tracers."""

from functools import partial

import torch
from expression_support import CALLS as EXPRESSION_CALLS
from support import get_row_count

import kernels_rs
from kernels_rs import dst, edge, ops, src, torch_scatter

INDEX, OFFSETS = torch.tensor([2, 0, 2, 2, 0, 3, 0]), torch.tensor([0, 3, 3, 7])
MAPPINGS = {
    "lhs_mapping": torch.tensor([1, 0, 0, 2, 1]),
    "out_mapping": torch.tensor([1, 0, 1, 3]),
    "num_out": 5,
}
AGGREGATORS = ["sum", "mean", "min", "max", "var", "std"]
REDUCERS = ["sum", "mean", "max", "min", "prod"]


def send(op, reducer, targets="ue", **options):
    return lambda g, *x: kernels_rs.message_passing(
        g, op, reducer, x[0], x[-1], *targets, **options
    )


def attend(function):
    return lambda g, *x: function(g, *x[:-2], bias=x[-2], multiplier=x[-1], return_weights=True)


def run_layer(layer, reducer):
    return lambda g, *x: layer.run(g, reducer, *x)


def scatter(name):
    return lambda _, x: getattr(torch_scatter, name)(x, INDEX, 0, dim_size=4)


TARGETS = {"src": "u", "dst": "v", "edge": "e", "shared": None}
U, V, E = ("u", 2), ("v", 2), ("e", 2)
CALLS = {
    "copy_u": (ops.copy_u, [U]),
    "u_sub_v": (ops.u_sub_v, [U, ("v",)]),
    "u_dot_v": (ops.u_dot_v, [("u", 2, 2), V]),
    "u_dot_v of scalars": (ops.u_dot_v, [("u",), ("v",)]),
    "e_div_v": (ops.e_div_v, [E, V]),
    **{f"copy_u_{name}": (send("copy_lhs", name), [U]) for name in REDUCERS},
    **{f"u_mul_e_{name}": (send("mul", name), [U, ("e",)]) for name in REDUCERS},
    "u_add_e_mean": (ops.u_add_e_mean, [U, E]),
    "u_div_e_max": (ops.u_div_e_max, [U, E]),
    "argmax": (send("mul", "max", return_winners=True), [U, E]),
    **{
        f"mapped {op} {name}": (send(op, name, **MAPPINGS), [U, E])
        for op, name in [("mul", "sum"), ("mul", "max"), ("add", "prod"), ("div", "sum")]
    },
    "edge_softmax": (ops.edge_softmax, [E]),
    "edge_softmax by src": (partial(ops.edge_softmax, norm_by="src"), [("e",)]),
    "edge_softmax of a subgraph": (
        lambda g, x: ops.edge_softmax(g, x[:3], OFFSETS[:3] + INDEX[:3]),
        [E],
    ),
    "segment_softmax": (lambda _, x: ops.segment_softmax(OFFSETS.diff(), x), [E]),
    **{
        f"segment {name}": (lambda _, x, name=name: ops.segment_reduce([3, 0, 4], x, name), [E])
        for name in ["mean", "max", "prod"]
    },
    "aggregate": (partial(kernels_rs.aggregate, aggregators=AGGREGATORS, epsilon=0.01), [U]),
    "aggregate of edges": (lambda g, x: kernels_rs.aggregate(g, x, ["std", "sum"], "e"), [("e",)]),
    "gat": (kernels_rs.gat_attention, [U, ("v", 2, 1), ("u", 2, 2)]),
    "gat with one head": (attend(kernels_rs.gat_attention), [("u",), ("v",), U, ("e",), ("e",)]),
    "gatv2": (
        attend(kernels_rs.gatv2_attention),
        [("u", 2, 2), ("v", 2, 2), (None, 2, 2), ("u", 2, 1), ("e",), E],
    ),
    "dot_attention": (
        attend(kernels_rs.dot_attention),
        [("v", 2, 2), ("u", 2, 2), ("u", 2, 1), E, ("e",)],
    ),
    "attention weights": (
        lambda g, x, y, e: g.attention(src(x) * dst(y), edge(e).tanh(), return_weights=True),
        [U, ("v",), ("e", 2, 2)],
    ),
    **{
        f"expression {name}": (
            run_layer(layer, reducer),
            [(TARGETS[selector], *shape) for selector, shape in layer.operands],
        )
        for name, (layer, reducer) in EXPRESSION_CALLS.items()
    },
    **{
        name: (scatter(name), [E])
        for name in [f"scatter_{name}" for name in ["sum", "mean", "mul", "max", "softmax"]]
    },
    "segment_csr": (lambda _, x: torch_scatter.segment_csr(x, OFFSETS, reduce="min"), [E]),
}
"""For each name, a function of the graph and its inputs, and each input's target and features."""


def make_call(graph, name, dtype=torch.float64):
    """A function that returns a tuple of float tensors, and its inputs."""
    function, operands = CALLS[name]

    def call(*inputs, graph=graph):
        outputs = function(graph, *inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return tuple([output for output in outputs if output.is_floating_point()])

    def make_input(target, *features):
        shape = [get_row_count(graph, target), *features] if target else features
        # Both signs, and safe as divisors.
        signs = torch.randint(2, shape) * 2 - 1
        return ((torch.rand(shape, dtype=dtype) + 0.5) * signs).requires_grad_()

    return call, tuple(make_input(*operand) for operand in operands)


def compute_loss(outputs):
    """A scalar with no symmetry and no vanishing derivative."""
    return sum([(x.flatten() + torch.arange(x.numel())).sin().sum() for x in outputs])
