"""Terms as rules."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from typing import Any

from ..ir import (
    Chars,
    Choice,
    Hole,
    Items,
    Lazy,
    Members,
    Record,
    Rule,
    Series,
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
        if isinstance(term, Record | Series):
            return self.expression(Members(term) if isinstance(term, Record) else Items(term))
        if isinstance(term, Members):
            if len(term.record.keys.texts) > _ANY_ORDER:
                return either(map(self._in_order, term.spellings()))
            return self.rules.name(term, "members", lambda: self.expression(term.body()))
        if isinstance(term, Items):
            return self._items(term)
        if isinstance(term, Lazy):
            return self.expression(term.body())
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
        words, used = (terminal.words, terminal.used) if isinstance(terminal, Unused) else (terminal, 0)
        return either(
            chain(text(word.decode(), words.escapes), after(index))
            for index, word in enumerate(words.texts)
            if not used >> index & 1
        )

    def _items(self, term: Items) -> Expression:
        series, written = term.series, term.written
        if series.special or written == series.most or written < max(len(series.items) - 1, 1):
            return self.rules.name(term, "items", lambda: self.expression(term.body()))
        item = chain(self.expression(series.separator), self.expression(series.items[-1]))
        return repeat(item, max(series.least - written, 0), series.most and series.most - written)

    def _in_order(self, term: Members) -> Expression:
        """The keys in the order of their declaration, and then any undeclared ones."""
        record, shape = term.record, term.record.shape
        keys = [(name, bit) for name in shape.properties if not (bit := record.bits([name])) & term.seen]
        tied = reduce(or_, record.implies.values(), 0)
        counts = shape.least if shape.most is None else shape.most

        def future(members: Members) -> Any:
            return members.seen & tied, min(members.seen.bit_count(), max(counts, 1))

        def ways(members: Members, bit: int) -> list[Members]:
            written = (
                [] if members.outlook()[0] & bit else [Members(record, members.seen | bit, members.others)]
            )
            return written + ([] if record.required & bit else [members])

        def rule(index: int, members: Members) -> str:
            build = partial(body, index, members) if index < len(keys) else partial(self._others, members)
            return self.rules.name((term, index, future(members)), "members", build)

        def body(index: int, members: Members) -> Expression:
            name, bit = keys[index]
            written = text(name, record.keys.escapes) if record.syntax.has_keys else ""
            key = chain(self.expression(members.lead), written)
            member = (
                chain(key, self.expression(record.after_key(bit.bit_length() - 1)))
                if not record.banned & bit
                else None
            )
            live = [after for after in ways(members, bit) if future(after) in layers[index + 1]]
            return either(chain("" if after is members else member, rule(index + 1, after)) for after in live)

        layers = [{future(term): term}]  # Before each key, where the ones so far can have led.
        for _, bit in keys:
            layers.append(
                {future(after): after for members in layers[-1].values() for after in ways(members, bit)}
            )
            self.rules.spend(len(layers[-1]))
        layers[-1] = {key: members for key, members in layers[-1].items() if _can_close(members)}
        for index, (_, bit) in reversed(list(enumerate(keys))):
            layers[index] = {
                key: members
                for key, members in layers[index].items()
                if any(future(after) in layers[index + 1] for after in ways(members, bit))
            }
        return rule(0, term) if layers[0] else None

    def _others(self, members: Members) -> Expression:
        """Undeclared keys, as far as any may come, and the end."""
        record, (_, is_open, can_end), after = members.record, members.outlook(), members.with_other()
        more = None
        if is_open and _can_close(after):
            other = self._terminal(record.undeclared, lambda label: self.expression(record.after_key(~label)))
            # Only the count of the declared keys still matters.
            key = (record, members.seen.bit_count() if record.shape.most is not None else 0, after.others)
            more = chain(
                self.expression(members.lead),
                other,
                self.rules.name(key, "members", partial(self._others, after)),
            )
        return either([more, "" if can_end else None])


def _can_close(members: Members) -> bool:
    """Without any more declared keys."""
    _, is_open, can_end = members.outlook()
    return can_end or (is_open and members.with_other().outlook()[2])
