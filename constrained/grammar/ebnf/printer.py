"""Terms as rules."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..ir import (
    OTHER,
    Chars,
    Choice,
    Hole,
    Items,
    Members,
    Rule,
    Stretch,
    Switch,
    Term,
    Then,
    Unclosed,
    Undeclared,
    Unused,
    Words,
)
from .lexemes import Lexemes
from .notation import Expression, Rules, chain, either, repeat, text

_ANY_ORDER = 4  # Up to this many keys are printed in any order, which takes a rule for each subset.


def to_ebnf(root: Term, fill: Callable[[Hole], Term]) -> str:
    printer = _Printer(fill)
    printer.rules.name("root", "root", partial(printer.expression, root))
    return printer.rules.render()


class _Printer:
    def __init__(self, fill: Callable[[Hole], Term]) -> None:
        self.rules = Rules()
        self._lexemes = Lexemes(self.rules)
        self._fill = fill
        self._printed: dict[int, tuple[Expression, Term]] = {}

    def expression(self, term: Term) -> Expression:
        """Remembered, since a key's value is printed once for each subset of the other keys."""
        if id(term) not in self._printed:
            self._printed[id(term)] = (self._print(term), term)  # The term keeps its id in use.
        return self._printed[id(term)][0]

    def _print(self, term: Term) -> Expression:
        if isinstance(term, Then):
            return chain(self.expression(term.head), self.expression(term.tail))
        if isinstance(term, Choice):
            return either(map(self.expression, term.options))
        if isinstance(term, Rule):
            return self.rules.name(term, term.name, lambda: self.expression(term.body()))
        if isinstance(term, Hole):
            return self.rules.name(term, "tool", lambda: self.expression(self._fill(term)))
        if isinstance(term, Members):
            if len(term.record.keys.texts) > _ANY_ORDER:
                return self._in_order(term)
            return self.rules.name(term, "members", lambda: self.expression(term.body()))
        if isinstance(term, Items):
            return self._items(term)
        if isinstance(term, Switch):
            return self._terminal(term.terminal, lambda label: self.expression(term.then(label)))
        if isinstance(term, Stretch):
            return chain(*map(self.expression, term.parts))
        if isinstance(term, Words | Chars | Unused | Undeclared):
            return self._terminal(term, lambda label: "")
        # Plain EBNF can't make a reading lapse, so an Unclosed one is left out. Marks read nothing.
        return None if isinstance(term, Unclosed) else ""

    def _terminal(self, terminal: Any, after: Callable[[int], Expression]) -> Expression:
        if isinstance(terminal, Chars):
            return self._lexemes.expression(terminal, after)
        if isinstance(terminal, Undeclared):
            return self._lexemes.expression(terminal.chars, after, terminal.words)
        words, used = terminal if isinstance(terminal, Unused) else (terminal, 0)
        return either(
            chain(text(word.decode(), words.escapes), after(index))
            for index, word in enumerate(words.texts)
            if not used >> index & 1
        )

    def _items(self, term: Items) -> Expression:
        series, written = term
        if written == series.most or written < max(len(series.items) - 1, 1):
            return self.rules.name(term, "items", lambda: self.expression(term.body()))
        item = chain(self.expression(series.separator), self.expression(series.items[-1]))
        return repeat(item, max(series.least - written, 0), series.most and series.most - written)

    def _in_order(self, term: Members) -> Expression:
        """The keys in the order of their declaration, and then any undeclared ones."""
        record = term.record
        labels = {word.decode(): index for index, word in enumerate(record.keys.texts)}
        keys = [
            name for name in record.shape.properties if not (term.seen | record.banned) >> labels[name] & 1
        ]

        def lead(started: bool) -> Expression:
            return self.expression(record.before_next if started else record.before_first)

        def member(label: int) -> Expression:
            return self.expression(record.after_key(label))

        def rest(index: int, started: bool) -> Expression:
            return self.rules.name((term, index, started), "members", partial(body, index, started))

        def body(index: int, started: bool) -> Expression:
            if index == len(keys):
                if record.undeclared is None:
                    return ""
                other = self._terminal(
                    Undeclared(record.undeclared, record.keys), lambda label: member(OTHER)
                )
                return repeat(chain(lead(started), other, rest(index, True)), 0, 1)
            name = keys[index]
            written = chain(
                lead(started), text(name, record.keys.escapes), member(labels[name]), rest(index + 1, True)
            )
            return written if name in record.shape.required else either([written, rest(index + 1, started)])

        return rest(0, term.started)
