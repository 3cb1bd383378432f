"""A least-recently-used cache with a budget in bytes, and the keys that go into it."""

from __future__ import annotations

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import msgspec

from .errors import LimitError, SchemaError
from .limits import LIMITS

Value = TypeVar("Value")
_encode = msgspec.msgpack.encode


class Cache(Generic[Value]):
    """Safe between threads. An entry that grows is put again with its new size."""

    def __init__(self, max_bytes: int, on_evict: Callable[[Value], object] = lambda value: None) -> None:
        self.max_bytes = max_bytes
        self._on_evict = on_evict
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: Value, size: int) -> None:
        with self._lock:
            self._size += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = (value, size)
            while self._size > self.max_bytes:
                old, old_size = self._entries.popitem(last=False)[1]
                self._size -= old_size
                self._on_evict(old)


def fingerprint(value: Any) -> bytes:
    """Bytes that are equal only for equal JSON values."""
    try:
        key = _encode(value)  # About ten times as fast as json.dumps, and this is most of a repeated compile.
    except (TypeError, ValueError, OverflowError, RecursionError):  # an integer past 64 bits, say
        try:
            key = json.dumps(value).encode()
        except RecursionError:
            raise LimitError("the request is nested too deeply") from None
        except (TypeError, ValueError) as error:
            raise SchemaError(f"tools and schemas must be plain JSON values: {error}") from None
    if len(key) > LIMITS.request_bytes:
        raise LimitError(f"tools and schemas take over {LIMITS.request_bytes >> 20} MiB")
    return key
