"""Threads, back to terms: what a reply can still hold. It is printed as EBNF, and named in errors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import SchemaError
from ..grammar.ir import EMPTY, Chars, Rule, Switch, Term, Undeclared, Words, choice, sequence
from .positions import Along, Counted, Unlisted, Word, start
from .spelling import Partial, Spelled
from .states import STOP, Either, State
from .walk import Thread, ahead


class Residue:
    def __init__(self) -> None:
        self._rules: dict[State, Term] = {}

    def of_threads(self, threads: Sequence[Thread]) -> Term:
        return choice(self._inside(position, rest) for position, rest, _ in threads if not rest.shadow)

    def _state(self, state: State) -> Term:
        if state.term is STOP:
            return EMPTY
        if type(state.term) is Either:
            return choice(map(self._state, state.term.states))
        if state not in self._rules:
            self._rules[state] = Rule("rest", lambda: sequence(state.term, self._state(state.rest)))
        return self._rules[state]

    def _inside(self, position: Any, rest: State) -> Term:
        if position is STOP:
            return EMPTY
        if isinstance(position, Along):
            parts = position.parts
            # A part that can end here leads on to the start of the next by itself.
            implied = {index + 1 for index, inner in position.places if inner and inner.label is not None}
            rests = [
                sequence(_terminal(inner), *parts[index + 1 :]) if inner else EMPTY
                for index, inner in position.places
                if index not in implied or (inner and inner != start(parts[index]))
            ]
            return sequence(choice(rests), self._state(rest.after(0)))
        if isinstance(position, Word):
            labels = list(position.indexes())
            return Switch(_terminal(position), lambda index: self._state(rest.after(labels[index])))
        return Switch(_terminal(position), lambda label: self._state(rest.after(label)))


def _terminal(position: Any) -> Any:
    if isinstance(position, Word):
        words = position.words
        return Words([words.texts[index][position.depth :] for index in position.indexes()], words.escapes)
    if isinstance(position, Unlisted):
        return Undeclared(_terminal(position.inner), _terminal(position.declared))
    inner, least, most = position[:3] if isinstance(position, Counted) else (position, 0, None)
    if not isinstance(inner, Spelled):
        raise SchemaError("EBNF can't start in the middle of an escape; end the prefix before or after it")
    return Chars(inner.language, inner.state, inner.escapes, inner.follow, least, most)


def expected(threads: Sequence[Thread]) -> list[str]:
    """In words, what could come next. Whitespace is named only if nothing else could."""
    names = [name for position, rest, _ in ahead(threads) if not rest.shadow for name in _names(position)]
    names = list(dict.fromkeys(names))
    return [name for name in names if name != "whitespace"] or names


def _names(position: Any) -> Iterator[str]:
    if position is STOP:
        yield "the end of the reply"
    elif isinstance(position, Along):
        yield from (name for _, inner in position.places if inner for name in _names(inner))
    elif isinstance(position, Word):
        texts = (position.words.texts[index] for index in position.indexes())
        yield from (repr(text.decode()) for text in texts if len(text) > position.depth)
    elif isinstance(position, Partial):
        yield "the rest of a character or an escape"
    elif isinstance(position, Unlisted):
        is_content = [name for name in _names(position.inner) if name.startswith("content")]
        yield from is_content or ["a key that the schema doesn't declare"]
    elif isinstance(position, Counted):
        if position.most != 0:
            bound = f"at least {position.least}" if position.least else f"at most {position.most}"
            yield from (f"{name} ({bound} more characters)" for name in _names(position.inner))
    elif position.edges():
        yield position.language.description
