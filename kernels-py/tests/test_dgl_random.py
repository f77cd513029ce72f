"""Seeded random DGL calls, with ties, special values, empty rows and every way to build a graph."""

import copy
import math
import os
import pickle
import random

import pytest
import torch
from dgl_support import assert_unchanged, dgl, differentiate, run_seeded

import kernels_rs

SEED_COUNT = int(os.environ.get("KERNELS_SEEDS", 1000))
SHAPES = [
    ((), ()),
    ((1,), ()),
    ((), (3,)),
    ((3,), (3,)),
    ((17,), (17,)),
    ((2, 3), (2, 1)),
    ((2, 3), (3,)),
    ((3, 1), (1, 2)),
    ((2, 1, 3), (2, 3)),
]
SPECIAL_VALUES = [math.nan, math.inf, -math.inf, -0.0]
REDUCERS = ["sum", "mean", "max", "min"]


@pytest.fixture(autouse=True)
def use_one_thread():
    """On a graph that has only COO, DGL's threads race to decide a tie."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def compress(major, minor, row_count, has_edge_ids):
    """CSR or CSC arrays whose entries are in no particular order within a row."""
    order = torch.randperm(len(major))
    order = order[major[order].argsort(stable=True)]
    indptr = torch.searchsorted(major[order], torch.arange(row_count + 1))
    return indptr, minor[order], order if has_edge_ids else order[:0]


def make_graph(rng, has_edge_ids):
    is_block = rng.random() < 0.3
    src_count = rng.randint(1, 7)
    dst_count = rng.randint(1, 7) if is_block else src_count
    edge_count = rng.choice([0, 1, 3, 6, 12, 12, 40])
    src, dst = torch.randint(src_count, [edge_count]), torch.randint(dst_count, [edge_count])
    data = rng.choice(
        [
            (src, dst),
            (src, dst.sort().values),
            ("csr", compress(src, dst, src_count, has_edge_ids)),
            ("csc", compress(dst, src, dst_count, has_edge_ids)),
        ]
    )
    if is_block:
        g = dgl.create_block(data, src_count, dst_count)
    else:
        g = dgl.graph(data, num_nodes=src_count)
    changes = [
        lambda: g,
        lambda: g.int(),
        lambda: (g.out_degrees(), g)[1],
        lambda: (g.create_formats_(), g)[1],
        lambda: g.formats(rng.choice(["coo", "csr", "csc"])).formats(["coo", "csr", "csc"]),
        lambda: g.formats(rng.choice(["coo", "csc", ["csr", "csc"], ["coo", "csc"]])),
        lambda: pickle.loads(pickle.dumps(g)),
        lambda: copy.deepcopy(g),
        lambda: g if is_block else g.reverse(),
    ]
    return rng.choice(changes)()


def make_operand(rng, row_count, shape, dtype, has_special_values):
    """Powers of two tie often, and make most arithmetic exact."""
    pool = [-2.0, -1.0, 0.5, 1.0, 2.0] + [0.0] * (rng.random() < 0.3)
    values = rng.choices(pool, k=row_count * math.prod(shape))
    for _ in range(rng.choice([1, 2, 20]) if has_special_values and values else 0):
        values[rng.randrange(len(values))] = rng.choice(SPECIAL_VALUES)
    tensor = torch.tensor(values).view(row_count, *shape).to(dtype)
    if rng.random() < 0.2:
        tensor = tensor.transpose(0, -1).contiguous().transpose(0, -1)
    return tensor.requires_grad_(dtype.is_floating_point and rng.random() < 0.7)


def run_random_call(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    # A second derivative in f32 cancels too much to compare.
    dtype, order = rng.choice([(torch.float64, 1), (torch.float64, 2), (torch.float32, 1)])
    # In f32, DGL fails on a CSR or CSC without edge ids.
    g = make_graph(rng, has_edge_ids=dtype == torch.float32 or rng.random() < 0.5)
    has_special_values = rng.random() < 0.35
    row_counts = {"u": g.num_src_nodes(), "v": g.num_dst_nodes(), "e": g.num_edges()}
    kind = rng.choice(["spmm"] * 3 + ["sddmm", "sddmm", "update_all", "softmax", "segment"])
    op, reducer = rng.choice(["add", "sub", "mul", "div", "dot", "copy"]), rng.choice(REDUCERS)
    targets = ["u", "e"] if kind == "spmm" else rng.sample("uve", 2)
    if kind in ("softmax", "segment"):
        targets = ["e"]
    elif op == "copy" or (op, kind) == ("dot", "spmm"):
        op, targets = "copy", [rng.choice("uv" if kind == "sddmm" else "ue")]
    dtypes = [dtype, rng.choice([dtype] * 12 + [torch.float32, torch.int64])]
    shapes = rng.sample(rng.choice(SHAPES), 2)
    operands = [
        make_operand(rng, row_counts[target], shape, operand_dtype, has_special_values)
        for target, shape, operand_dtype in zip(targets, shapes, dtypes, strict=False)
    ]
    name = f"copy_{targets[0]}" if len(targets) == 1 else f"_{op}_".join(targets)

    if kind == "spmm":
        out = getattr(dgl.ops, f"{name}_{reducer}")(g, *operands)
    elif kind == "sddmm":
        out = getattr(dgl.ops, name)(g, *operands)
    elif kind == "update_all":
        frames = {"u": g.srcdata, "v": g.dstdata, "e": g.edata}
        for target, operand in zip(targets, operands, strict=True):
            frames[target][target] = operand
        message = getattr(dgl.function, name)(*targets, "m")
        g.update_all(message, getattr(dgl.function, reducer)("m", "out"))
        out = g.dstdata["out"]
    elif kind == "softmax":
        eids = torch.randperm(g.num_edges())[:5]
        # DGL fails on logits that are not contiguous.
        logits = operands[0].contiguous()
        arguments = rng.choice([(logits, dgl.ALL), (logits[eids], eids)])
        out = dgl.ops.edge_softmax(g, *arguments, norm_by=rng.choice(["src", "dst"]))
    elif rng.random() < 0.3:
        out = dgl.ops.segment_softmax(g.in_degrees(), operands[0])
    else:
        out = dgl.ops.segment_reduce(g.in_degrees(), operands[0], reducer)
    leaves = [operand for operand in operands if operand.requires_grad]
    return differentiate(out, leaves, order), g.in_degrees(), g.out_degrees()


@pytest.mark.parametrize("first_seed", range(0, SEED_COUNT, 100))
def test_random_calls(first_seed):
    kernel_call_count = 0
    for seed in range(first_seed, first_seed + 100):
        # pytest shows the output of a failed test, whose last line is then the failing seed.
        print(f"seed {seed}")
        kernel_call_count += check_seed(seed)
    assert kernel_call_count > 30


def check_seed(seed):
    """Returns whether a kernel ran."""
    try:
        run_seeded(lambda: run_random_call(seed))
    except (dgl.DGLError, RuntimeError, IndexError) as error:
        with kernels_rs.patch_dgl(), pytest.raises(type(error)):
            run_seeded(lambda: run_random_call(seed))
        return False
    return bool(assert_unchanged(lambda: run_random_call(seed)))
