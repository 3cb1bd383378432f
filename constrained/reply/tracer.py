"""A writer that also notes which capture each piece of a reply was in."""

from __future__ import annotations

from itertools import groupby
from operator import itemgetter

from ..automaton.machine import Machine
from ..grammar.ir import Mark
from .writer import Delta, Writer


class Tracer(Writer):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.request, machine.ids)
        self._pieces: list[tuple[Mark, str]] = []

    @property
    def spans(self) -> list[tuple[Mark, str]]:
        """The format's own text has the mark END."""
        runs = groupby(self._pieces, itemgetter(0))
        return [(mark, "".join(text for _, text in run)) for mark, run in runs]

    def stream(self, text: str) -> list[Delta]:
        self.in_prefix = False
        self.text(text)
        return self.take_deltas()

    def text(self, text: str) -> None:
        if text and not self.in_prefix:
            self._pieces.append(
                (Mark.ID if self._id is not None and self._span is Mark.END else self._span, text)
            )
        super().text(text)
