"""The training steps on DGL's own layers, which kernels runs unmodified after `patch_dgl()`."""

from case import Case, Peer, Variant

from .steps import CLASS_COUNT, HEAD_COUNT, HIDDEN_WIDTH, INPUT_WIDTH, Block, make_step_variant
from .steps import TARGETS as TARGETS
from .steps import generate_cases as generate_cases


def make_dgl_variants(case: Case) -> list[Variant]:
    import dgl
    import torch

    def make_layer(in_features: int, out_features: int, head_count: int) -> torch.nn.Module:
        module: torch.nn.Module = {
            "GCN": dgl.nn.GraphConv(in_features, out_features, allow_zero_in_degree=True),
            "SAGE": dgl.nn.SAGEConv(in_features, out_features, "pool"),
            "GAT": dgl.nn.GATConv(
                in_features, out_features // head_count, head_count, allow_zero_in_degree=True
            ),
        }[case.details["model"]]
        return module

    def build_graph(block: Block) -> object:
        if case.details["batch"] == "full":
            return dgl.graph(block[:2], num_nodes=block.num_src)
        return dgl.create_block(block[:2], *block[2:])

    torch.manual_seed(0)
    first, second = (
        make_layer(INPUT_WIDTH, HIDDEN_WIDTH, HEAD_COUNT),
        make_layer(HIDDEN_WIDTH, CLASS_COUNT, 1),
    )
    parameters = [*first.parameters(), *second.parameters()]
    return [
        make_step_variant(
            case,
            "",
            parameters,
            build_graph,
            lambda g, x: second(g[1], first(g[0], x).flatten(1).relu()).flatten(1),
        )
    ]


PEERS = {"dgl": Peer("legacy", ["dgl", "torch"], make_dgl_variants)}
