"""Call ids, in a format whose model writes them and whose chat template needs them back in that shape."""

from __future__ import annotations

from itertools import dropwhile
from random import SystemRandom
from typing import Any

from .links import ids_in
from .syntax import Expression
from .template import terminal

_ORDERED = ("@id", "@arguments", "@each")
_LONG_ENOUGH = 24  # characters, for a pattern without a bound


class Ids:
    """`calls` are the format's `@call`s that have an `@id`."""

    def __init__(self, calls: list[Expression]) -> None:
        orders = ([part.kind for part in call.walk() if part.kind in _ORDERED] for call in calls)
        self.come_last = any("@id" in dropwhile("@id".__eq__, order) for order in orders)
        self._parts = ids_in(calls[0])[0]

    def new(self, name: str) -> str:
        """For a call whose model left its id out, or gave one twice."""
        return "".join(_sample(terminal(part)) if part.pattern else part.text or name for part in self._parts)


def _sample(chars: Any) -> str:
    random, pattern, state, text = SystemRandom(), chars.language, chars.state, ""
    while True:
        least, most = max(chars.least - len(text) - 1, 0), chars.most and chars.most - len(text) - 1
        moves = [move for move in pattern.moves(state) if most != -1 and pattern.fits(move[2], least, most)]
        if not moves or (len(text) >= max(_LONG_ENOUGH, chars.least) and pattern.label(state) is not None):
            return text
        low, high, state = random.choice(moves)
        text += chr(random.randint(low, high))
