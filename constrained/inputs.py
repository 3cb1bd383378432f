"""Reads the command line's files. A path of - is standard input."""

from __future__ import annotations

import codecs
import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from io import BufferedReader
from typing import Any, cast

from .errors import ConstrainedError, LimitError
from .limits import LIMITS


def _chunks(path: str) -> Iterator[bytes]:
    """A file's bytes, as they arrive."""
    with nullcontext(cast(BufferedReader, sys.stdin.buffer)) if path == "-" else open(path, "rb") as file:
        yield from iter(lambda: file.read1(1 << 16), b"")


def read_texts(path: str, what: str) -> Iterator[str]:
    try:
        yield from codecs.iterdecode(_chunks(path), "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConstrainedError(f"{what} is not UTF-8 text: {error}") from None


def read_json(path: str) -> Any:
    name = "standard input" if path == "-" else path
    data = bytearray()
    for chunk in _chunks(path):
        data += chunk
        if len(data) > LIMITS.file_bytes:
            raise LimitError(f"{name} is over {LIMITS.file_bytes >> 20} MiB")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ConstrainedError(f"{name} is nested too deeply") from None
    except ValueError as error:
        raise ConstrainedError(f"{name} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value and members[key] != value:
            raise ValueError(f"one object gives the key {key!r} two values")
    return members
