"""Between calls, picks the way through the format's markers: on to a call if one is due, or else to the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..automaton.positions import Along, Unlisted
from ..automaton.states import STOP, Entry
from ..grammar.ir import NAME_MARKS, Mark, Words

_PASSED = frozenset({Mark.CONTENT, Mark.END, Mark.CALL, Mark.ID, Mark.ID_END})
_CALL_END = bytes([Mark.CALL_END])
_MOST_STEPS = 64


def literals(position: Any) -> list[bytes]:
    parts = position.parts if type(position) is Along else [getattr(position, "words", None)]
    return [part.texts[0] for part in parts if isinstance(part, Words)]


def route(entries: Sequence[Entry], reply: bytearray, has_paused: bool) -> Entry | None:
    """The entry that leads there in the fewest lexemes, with all content empty. None if no call is in sight.

    A call is due if none has come, or if the model `has_paused` with a blank line after one.
    """
    ways = [(entry, entry[0], entry[1], entry[2].replace(_CALL_END, b""), b"") for entry in entries]
    seen, to_call, to_end = set[Any](), None, None
    for first, position, rest, marks, marker in ways:
        if not NAME_MARKS.isdisjoint(marks):
            if to_call is None and (has_paused or not marker or marker not in reply):
                return first
            to_call = first
        elif position is STOP and Mark.CALL_END not in marks:
            to_end = to_end or first
        elif _PASSED.issuperset(marks) and rest not in seen and len(seen) < _MOST_STEPS:
            seen.add(rest)
            label = position.label if rest.branches is not None else 0
            if label is not None and not rest.hosts and type(position) is not Unlisted:
                marker = max([marker, *literals(position)], key=len)
                later = rest.after(label).entries()
                ways += [(first, *entry, marker) for entry in later if not entry[1].shadow]
    return to_call and to_end
