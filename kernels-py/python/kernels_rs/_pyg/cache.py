"""A bounded cache that values used only once, such as mini-batches, cannot fill."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Value = TypeVar("_Value")

MAX_NEW_BYTES, MAX_REUSED_BYTES = 32 << 20, 512 << 20
MIN_ENTRY_COUNT = 4
"""Each segment keeps this many entries whatever their size, so that a large graph stays cached."""
_MAX_EVICTED_KEYS = 1024
_ENTRY_OVERHEAD_BYTES = 4096


class _Segment:
    """Entries in order of last use, with their sizes."""

    def __init__(self, max_bytes: int) -> None:
        self.entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.max_bytes, self.byte_count = max_bytes, 0

    def insert(self, key: Hashable, value: Any, byte_count: int) -> list[Hashable]:
        """Returns the keys that it evicts."""
        self.byte_count += byte_count - self.entries.get(key, (None, 0))[1]
        self.entries[key], evicted_keys = (value, byte_count), []
        while self.byte_count > self.max_bytes and len(self.entries) > MIN_ENTRY_COUNT:
            evicted_key, (_, evicted_bytes) = self.entries.popitem(last=False)
            self.byte_count -= evicted_bytes
            evicted_keys.append(evicted_key)
        return evicted_keys


class Cache:
    """The 2Q policy: a key enters a small segment, and the large one if it returns once evicted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self._new, self._reused = _Segment(MAX_NEW_BYTES), _Segment(MAX_REUSED_BYTES)
        self._evicted_keys: OrderedDict[Hashable, None] = OrderedDict()

    def get_or_create(self, key: Hashable, create: Callable[[], tuple[_Value, int]]) -> _Value:
        """`create` returns the value and its size in bytes."""
        with self._lock:
            for segment in (self._reused, self._new):
                if key in segment.entries:
                    segment.entries.move_to_end(key)
                    cached: _Value = segment.entries[key][0]
                    return cached
        value, byte_count = create()
        with self._lock:
            segment = self._reused if key in self._evicted_keys else self._new
            for evicted_key in segment.insert(key, value, byte_count + _ENTRY_OVERHEAD_BYTES):
                self._evicted_keys[evicted_key] = None
                if len(self._evicted_keys) > _MAX_EVICTED_KEYS:
                    self._evicted_keys.popitem(last=False)
        return value
