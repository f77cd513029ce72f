"""What each layer ran under the patch."""

import weakref
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

_MAX_EVENTS_PER_LAYER = 64
_MAX_LAYERS = 1000


@dataclass
class LayerLog:
    label: str
    events: Counter[str] = field(default_factory=Counter)

    def record(self, event: str) -> None:
        if event in self.events or len(self.events) < _MAX_EVENTS_PER_LAYER:
            self.events[event] += 1


_logs_by_layer: weakref.WeakKeyDictionary[Any, LayerLog] = weakref.WeakKeyDictionary()
_recent_logs: deque[LayerLog] = deque(maxlen=_MAX_LAYERS)
"""They outlive their layers, for a report at exit."""


def get_log(layer: Any) -> LayerLog:
    log = _logs_by_layer.get(layer)
    if log is None:
        log = _logs_by_layer[layer] = LayerLog(type(layer).__name__)
        _recent_logs.append(log)
    return log


def clear_logs() -> None:
    _logs_by_layer.clear()
    _recent_logs.clear()


def report_pyg(model: Any = None) -> str:
    """For each layer that has run since `patch_pyg()`, what was fused, what was not, and why.

    Each line starts with the number of times that it happened. With `model`, only its layers are
    listed, under their attribute names.

    >>> from torch_geometric.nn import SAGEConv
    >>> layer = SAGEConv(64, 8)
    >>> with patch_pyg():
    ...     y = layer(torch.randn(500, 64), torch.randint(500, (2, 9000)))
    >>> print(report_pyg(layer))
    SAGEConv
         1 fused: mean of src
    """
    entries = [(str(index), log) for index, log in enumerate(_recent_logs)]
    if model is not None:
        modules = model.named_modules()
        entries = [(name, _logs_by_layer[x]) for name, x in modules if x in _logs_by_layer]
    lines = []
    for name, log in entries:
        lines.append(f"{name}: {log.label}" if name else log.label)
        lines += [f"{count:6} {event}" for event, count in log.events.items()]
    return (
        "\n".join(lines) or "No PyG layer has run under the patch, other than compiled or traced."
    )
