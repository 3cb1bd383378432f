"""Judges a reply in Granite's layout, and compares two ways of writing replies. It uses none of our code."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

Call = dict[str, Any]

_OPENER, _CLOSER = "<tool_call>", "</tool_call>"
_SPACE = re.compile(r"[ \t\r\n]*")
_IGNORED = re.compile(r"[ ,./\-_*^]")  # Strings that differ only in these, or in case, match.


@dataclass(frozen=True)
class Verdict:
    """Counts of calls, each a part of the one before. A call that the token limit cut is in none."""

    finished: int
    well_formed: int
    valid: int
    matching: int
    is_right: bool  # whether the reply stopped, and its calls are the reference's and no others


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_JSON = json.JSONDecoder(parse_constant=_refuse)


def _skip_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start


def _read_call(text: str, start: int) -> tuple[Call | None, int]:
    """The call after an opener and where it ends, or None and `start` if it is malformed."""
    try:
        call, end = _JSON.raw_decode(text, _skip_space(text, start))
        name, arguments = call["name"], call["arguments"]
        if isinstance(arguments, str):  # Granite's template writes both forms.
            arguments = _JSON.decode(arguments)
    except (ValueError, KeyError, TypeError):
        return None, start
    end = _skip_space(text, end)
    if isinstance(name, str) and isinstance(arguments, dict) and text.startswith(_CLOSER, end):
        return {"name": name, "arguments": arguments}, end
    return None, start


def read_calls(text: str, is_cut: bool) -> list[Call | None]:
    """One item for each opener outside a call. A malformed call is None."""
    calls: list[Call | None] = []
    end = 0
    while (start := text.find(_OPENER, end)) >= 0:
        call, end = _read_call(text, start + len(_OPENER))
        if call or not is_cut or _CLOSER in text[end:] or _OPENER in text[end:]:
            calls.append(call)
    return calls


def schemas_of(request: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in request["tools"]}


def is_valid(call: Call, schemas: dict[str, dict[str, Any]]) -> bool:
    return call["name"] in schemas and jsonschema_rs.is_valid(schemas[call["name"]], call["arguments"])


def _meaning(value: Any, schema: dict[str, Any]) -> Hashable:
    """Equal for values that match. A key that is given its default counts as left out."""
    if isinstance(value, dict):
        known = schema.get("properties", {})
        return frozenset(
            (key, _meaning(item, known.get(key, {})))
            for key, item in value.items()
            if "default" not in known.get(key, {}) or item != known[key]["default"]
        )
    if isinstance(value, list):
        return tuple(_meaning(item, schema.get("items", {})) for item in value)
    if isinstance(value, str):
        return _IGNORED.sub("", value).lower()
    return isinstance(value, bool), value  # In Python, True equals 1.


def judge(request: dict[str, Any], text: str, is_cut: bool) -> Verdict:
    schemas = schemas_of(request)

    def meanings(calls: list[Call]) -> Counter[Hashable]:
        return Counter((call["name"], _meaning(call["arguments"], schemas[call["name"]])) for call in calls)

    finished = read_calls(text, is_cut)
    well_formed = [call for call in finished if call]
    valid = [call for call in well_formed if is_valid(call, schemas)]
    matching = (meanings(valid) & meanings(request["calls"])).total()
    is_right = not is_cut and matching == len(finished) == len(request["calls"])
    return Verdict(len(finished), len(well_formed), len(valid), matching, is_right)


def mcnemar(pairs: Iterable[tuple[bool, bool]]) -> tuple[int, int, float]:
    """How often only the first is right, how often only the second, and the exact two-sided p-value."""
    counts = Counter(pairs)
    first, second = counts[True, False], counts[False, True]
    tail = sum(math.comb(first + second, count) for count in range(min(first, second) + 1))
    return first, second, min(1.0, 2 * tail / (1 << first + second))
