"""A least-recently-used cache with a budget in bytes, and the keys that go into it."""

from __future__ import annotations

import json
import marshal
import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from .errors import LimitError, SchemaError
from .limits import LIMITS

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Safe between threads. An entry that grows is put again with its new size."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: LRUCache[Hashable, tuple[Value, int]] = LRUCache(max_bytes, lambda entry: entry[1])
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: Hashable, value: Value, size: int) -> None:
        with self._lock:
            if size <= self._entries.maxsize:
                self._entries[key] = (value, size)
            else:
                self._entries.pop(key, None)


def fingerprint(value: Any) -> bytes:
    """Bytes that are equal only for equal JSON values."""
    try:
        # Several times faster than json.dumps. Version 2 has no back-references, so what it writes
        # doesn't depend on which objects happen to be shared.
        key = marshal.dumps(value, 2)
    except ValueError:  # a subclass of dict or str, say
        try:
            key = json.dumps(value).encode()
        except RecursionError:
            raise LimitError("the request is nested too deeply") from None
        except (TypeError, ValueError) as error:
            raise SchemaError(f"tools and schemas must be plain JSON values: {error}") from None
    if len(key) > LIMITS.request_bytes:
        raise LimitError(f"tools and schemas take over {LIMITS.request_bytes >> 20} MiB")
    return key
