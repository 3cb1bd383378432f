"""A least-recently-used cache with a budget in bytes, and the keys that go into it."""

from __future__ import annotations

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast
from weakref import WeakSet

import msgspec

from .errors import LimitError, SchemaError
from .limits import LIMITS

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])
_encode = msgspec.msgpack.encode


class Account:
    """The bytes of something that grows. While it is in a cache they count towards that cache's total too."""

    __slots__ = ("parent", "size")

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.parent: Account | None = None

    def add(self, size: int) -> None:
        self.size += size
        if (parent := self.parent) is not None:
            parent.size += size


class Growing:
    """A table that grows in many small steps. It tells an account ahead of time, and empties itself when full."""

    __slots__ = ("_reported", "_size", "account")
    max_bytes = LIMITS.state_cache_bytes

    def __init__(self, account: Account) -> None:
        self.account = account
        self._size = self._reported = 0

    def forget(self) -> None:
        self.account.add(-self._reported)
        self._size = self._reported = 0

    def _report(self) -> None:
        """To be called once `_size` is past `_reported`."""
        if self._size > self.max_bytes:
            self.forget()
        ahead = min(self._size + 12_000, self.max_bytes)
        self.account.add(ahead - self._reported)
        self._reported = ahead


class Cache(Generic[Value]):
    """Safe between threads. Entries may grow, and each use of the cache evicts what no longer fits."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.total = Account()
        self._hits = self._misses = self._evictions = 0
        self._entries: OrderedDict[Hashable, tuple[Value, Account]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                self._misses += 1
                return None
            self._hits += 1
            self._entries.move_to_end(key)
            if self.total.size > self.max_bytes:
                self._evict()
            return entry[0]

    def put(self, key: Hashable, value: Value, account: Account) -> Value:
        """Returns the cached value, which is another if a thread got there first."""
        with self._lock:
            entry = self._entries.setdefault(key, (value, account))
            if entry[1] is account:
                account.parent = self.total
                self.total.size += account.size
                if self.total.size > self.max_bytes:
                    self._evict()
            return entry[0]

    def stats(self) -> dict[str, int]:
        size = {"entries": len(self._entries), "bytes": self.total.size}
        return size | {"hits": self._hits, "misses": self._misses, "evictions": self._evictions}

    def _evict(self) -> None:
        while self._entries and self.total.size > self.max_bytes:
            _, account = self._entries.popitem(last=False)[1]
            self._evictions += 1
            account.parent = None
            self.total.size -= account.size


class Memos:
    """Functions that remember their results. All forget once what has been made for them outgrows a budget."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._size = 0
        self._functions: WeakSet[Any] = WeakSet()
        self._lock = threading.Lock()

    def __call__(self, function: Function) -> Function:
        cached: Any = lru_cache(maxsize=1024)(function)
        with self._lock:
            self._functions.add(cached)
        return cast(Function, cached)

    def charge(self, size: int) -> None:
        with self._lock:
            self._size += size
            if self._size > self.max_bytes:
                self._size = size
                for function in self._functions:
                    function.cache_clear()


def fingerprint(value: Any) -> bytes:
    """Bytes that are equal only for equal JSON values."""
    try:
        key = _encode(value)  # Several times as fast as json.dumps, and this is most of a repeated compile.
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
