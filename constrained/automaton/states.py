"""The automaton's states.

A state is a term and the state that comes after it: a stack whose frames are immutable and shared.
Opening a state gives its *entries*: each position that can read the next byte, with the state that
follows its lexeme and the marks passed on the way there. Nothing is opened until a walk reaches it.

Entries that agree on their position merge, and their continuations become one `Either` state. When
that is opened, its members that agree on their term merge too. So there is one stack whose frames
hold their live alternatives, and their number is bounded by the grammar, however deep a recursive
`anyOf` goes.

An Automaton interns the states that a loop can come back to. When it outgrows its budget it forgets
them all. A state stays valid for as long as anyone holds it: it just opens again.

States are hidden from the garbage collector, whose full pass costs about 1.5 µs for each object that
outlives a request. Every cycle among them passes through some state's entries, so whoever owns an
Automaton must call `forget` in the end.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from ..cache import Account, Growing
from ..grammar.ir import (
    Chars,
    Choice,
    Common,
    Empty,
    Hole,
    Items,
    Lazy,
    Mark,
    Members,
    Record,
    Rule,
    Series,
    Stretch,
    Switch,
    Term,
    Then,
    Unclosed,
)
from ..schema.request import Request
from .positions import start
from .spelling import Position

Entry = tuple[Position, "State", bytes]  # The marks are bytes, which the collector doesn't track.

_ENTRY_BYTES = 500  # with the states and terms that opening makes, on average


class _Stop:
    """The position at the end of the reply."""

    label = None
    follow = b""
    spent = False

    def step(self, byte: int) -> None:
        return None

    def run(self, data: bytes, index: int) -> tuple[Position, int]:
        return self, index

    def edges(self) -> dict[int, Any]:
        return {}


STOP = _Stop()


class State(msgspec.Struct, eq=False, gc=False):
    """`term` is a Term, an Either, STOP, or the function of a Switch, which waits for the terminal's label."""

    owner: Automaton
    term: Any
    rest: Any
    shadow: bool  # whether it is part of an Unclosed reading
    depth: int = 0  # interned states below it
    branches: dict[int, State] | None = None  # by label, if the label matters
    hosts: bool = False  # whether it comes right after the reasoning that Unclosed readings depend on
    opened: tuple[Entry, ...] | None = None

    def entries(self) -> tuple[Entry, ...]:
        return self.opened or self.owner.open(self)

    def after(self, label: int) -> State:
        """The state that follows a lexeme that ended with `label`."""
        branches = self.branches
        if branches is None:
            return self
        state = branches.get(label)
        if state is None:
            if type(self.term) is Either:
                state = self.owner.either([member.after(label) for member in self.term.states])
            else:
                state = State(self.owner, self.term(label), self.rest, self.shadow, self.depth)
            branches[label] = state
        return state

    def __repr__(self) -> str:
        return f"<State {type(self.term).__name__}>"  # The default would print the whole graph.


class _Tracked(State, gc=True):
    """Freeing hidden objects recurses, so a deep stack needs one of these every so often to stop that."""


class _Key(msgspec.Struct, frozen=True, gc=False):
    term: Any
    rest: State | None
    shadow: bool


class Either(NamedTuple):
    states: tuple[State, ...]


class Automaton(Growing):
    """The states of one request's grammar."""

    __slots__ = ("__weakref__", "_holes", "_opened", "_states", "request")

    def __init__(self, request: Request) -> None:
        super().__init__(Account(2000 + request.size))
        self.request = request
        self._states: dict[Any, State] = {}
        self._opened: list[State] = []
        self._holes: dict[Hole, Term] = {}

    def forget(self) -> None:
        """Drops all states, and cuts their cycles."""
        opened, self._opened, self._states = self._opened, [], {}
        super().forget()
        for state in opened:
            state.opened = None

    def push(self, term: Any, rest: State | None, shadow: bool = False) -> State:
        """The interned state of `term` and then `rest`."""
        key = _Key(term, rest, shadow)
        state = self._states.get(key)
        if state is None:
            depth = rest.depth + 1 if rest else 1
            state = self._states.setdefault(
                key, (State if depth % 32 else _Tracked)(self, term, rest, shadow, depth)
            )
        return state

    def either(self, states: Iterable[State]) -> State:
        members = tuple(
            dict.fromkeys(
                m for state in states for m in (state.term.states if type(state.term) is Either else (state,))
            )
        )
        if len(members) == 1:
            return members[0]
        key = frozenset(members)
        state = self._states.get(key)
        if state is None:
            state = State(self, Either(members), None, members[0].shadow)
            if any(member.branches is not None for member in members):
                state.branches, state.hosts = {}, any(member.hosts for member in members)
            state = self._states.setdefault(key, state)
        return state

    def alike(self, state: State) -> State:
        """After an undeclared key: the object's first state that differs from this only in its declared keys."""
        if not hasattr(state.term, "likeness"):
            return state
        return self._states.setdefault(_Key(state.term.likeness(), state.rest, state.shadow), state)

    def fill(self, hole: Hole) -> Term:
        return self._holes.get(hole) or self._holes.setdefault(hole, hole.fill(self.request))

    def open(self, state: State) -> tuple[Entry, ...]:
        if self._size > self._reported:
            self._report()
        term = state.term
        entries: list[Entry] = []
        if type(term) is Either:
            self._open_either(term, entries)
        elif term is STOP:
            entries.append((STOP, State(self, STOP, None, state.shadow), b""))
        else:
            self._open(term, state.rest, b"", entries)
        count = len(entries)
        if count > 1 and (count > 2 or entries[0][2] or entries[0][0] == entries[1][0]):
            entries = _settled(entries)
        self._size += count * _ENTRY_BYTES
        state.opened = opened = tuple(entries)
        self._opened.append(state)
        return opened

    def _open_either(self, either: Either, entries: list[Entry]) -> None:
        by_term: dict[Any, list[State]] = {}
        for member in either.states:
            by_term.setdefault(member.term, []).append(member)
        for term, members in by_term.items():
            if len(members) == 1 or term is STOP:
                entries += members[0].entries()
            else:
                self._open(term, self.either(member.rest for member in members), b"", entries)

    def _open(self, term: Any, rest: State, marks: bytes, entries: list[Entry]) -> None:
        """Adds the entries of `term` followed by `rest`."""
        while True:
            kind = type(term)
            if kind in _BUILT:
                term = term.body()
                kind = type(term)
            if kind is Then:
                term, tail = term.head, term.tail
                kind = type(term)
                if kind is Mark:
                    marks, term = marks + term.to_bytes(), tail
                    continue
                if type(tail) in _LOOPS:
                    rest = self.push(tail, rest, rest.shadow)
                else:
                    rest = State(self, tail, rest, rest.shadow, rest.depth)
            if kind in _KEPT:
                return entries.append((term.start or start(term), rest, marks))
            if kind is Then or kind in _BUILT:
                continue
            if kind is Switch:
                after = State(self, term.then, rest, rest.shadow, rest.depth, {}, term.hosts)
                return entries.append((start(term.terminal), after, marks))
            if kind is Choice:
                for option in term.options:
                    self._open(option, rest, marks, entries)
                return None
            if kind is Empty or kind is Mark:
                marks = marks if kind is Empty else marks + term.to_bytes()
                later = rest.entries()
                return entries.extend(
                    [(first, after, marks + more) for first, after, more in later] if marks else later
                )
            if kind is Hole:
                term = self.fill(term)
            elif kind is Unclosed:
                term, rest = term.body, self.push(STOP, None, shadow=True)
            else:
                return entries.append((start(term), rest, marks))


def _settled(entries: list[Entry]) -> list[Entry]:
    """Merged. Where a value could be a string or another type, the other type comes first, and so wins."""
    if len({entry[0] for entry in entries}) < len(entries):
        entries = merge(entries)
    for _, _, marks in entries:
        if _RAW in marks:
            return sorted(entries, key=lambda entry: _RAW in entry[2])
    return entries


def merge(threads: Iterable[tuple[Position, State, Any]]) -> list[tuple[Position, State, Any]]:
    """Makes one of the entries, or the threads, that differ only in what follows their lexeme."""
    groups: dict[Any, list[State]] = {}
    for position, rest, past in threads:
        groups.setdefault((position, past, rest.shadow), []).append(rest)
    return [
        (position, rests[0] if len(rests) == 1 else rests[0].owner.either(rests), past)
        for (position, past, _), rests in groups.items()
    ]


# Every cycle of a grammar passes through one of these.
_LOOPS = frozenset({Rule, Common, Record, Members, Series, Items})
_BUILT = _LOOPS.union(Lazy.__subclasses__())
_KEPT = frozenset({Stretch, Chars})  # These keep their start.
_RAW = Mark.RAW
