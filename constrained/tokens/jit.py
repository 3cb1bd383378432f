"""What the numba kernels share. Each has one signature, so it is compiled or loaded on import and never in a request.

None releases the interpreter's lock: getting it back from a busy thread takes 5 ms, longer than any of them runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import njit, typeof, types
from numba.extending import intrinsic

BYTES, INTS, TABLE = typeof(b""), types.int32[::1], types.int32[:, ::1]
_dispatchers: list[Any] = []  # They own the compiled code.


def _can_cache() -> bool:
    """On a read-only install with no home to write to, numba refuses to. Each start then compiles."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


_CAN_CACHE = _can_cache()


helper: Callable[[Any], Any] = njit  # for a function that only kernels call


def kernel(signature: Any, is_checked: bool = False) -> Callable[[Any], Any]:
    """Unless it `is_checked`, a kernel trusts its arguments' types: a check would take as long as most runs."""

    def compile(function: Any) -> Any:
        dispatcher = njit(signature, cache=_CAN_CACHE)(function)
        _dispatchers.append(dispatcher)
        return dispatcher if is_checked else dispatcher.get_overload(dispatcher.signatures[0])

    return compile


def _lower_pointer(_: Any, address: Any) -> Any:
    kind = types.CPointer(types.int32)
    return kind(types.uint64), lambda context, builder, _, given: builder.inttoptr(
        given[0], context.get_value_type(kind)
    )


pointer: Any = intrinsic(_lower_pointer)  # to int32s, from an address
