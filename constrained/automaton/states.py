"""The automaton's states.

A state is a term and the state that comes after it: a stack whose frames are immutable and shared.
Opening a state gives its *entries*: each position that can read the next byte, with the marks passed
on the way there and the state that follows its lexeme. Nothing is opened until a walk reaches it.

Entries that agree on their position merge, and their continuations become one `Either` state. So
there is one stack whose frames hold their live alternatives, and the number of entries is bounded
by the grammar, however deep a recursive `anyOf` goes.

An Automaton interns its states, so that loops close and their caches are hit. When it outgrows its
budget it forgets them all. A state stays valid for as long as anyone holds it: it opens again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..grammar.ir import (
    NEVER,
    Choice,
    Empty,
    Hole,
    Items,
    Mark,
    Members,
    Rule,
    Stretch,
    Switch,
    Term,
    Then,
    Unclosed,
)
from ..limits import LIMITS
from ..schema.request import Request
from .positions import Word, is_fleeting, start
from .spelling import Position

Entry = tuple[tuple[Mark, ...], Position, "State"]

STATE_BYTES = 700  # a state with its entries, its mask and its slot in the table, on average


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


class State:
    """One of four things, followed by `rest`.

    Between lexemes, `term` is a Term. Inside one, it is None and `position` is set. Right after the
    terminal of a Switch, it is the Switch's function, which waits for the label. Or it is an Either.
    """

    __slots__ = (
        "_entries",
        "branches",
        "edges",
        "hosts",
        "mask",
        "owner",
        "position",
        "rest",
        "shadow",
        "stays",
        "term",
    )

    def __init__(
        self, owner: Automaton, term: Any, position: Position | None, rest: Any, shadow: bool
    ) -> None:
        self.owner = owner
        self.term = term
        self.position = position
        self.rest: State = rest
        self.shadow = shadow  # whether it is part of an Unclosed reading
        self.hosts = False  # whether it comes right after the reasoning that such readings depend on
        self.branches: dict[int, State] | None = None  # by label, if the label matters
        self._entries: Sequence[Entry] | None = None
        self.mask: Any = None  # These three are the token stage's.
        self.edges: dict[int, State] | None = None
        self.stays = b""

    def entries(self) -> Sequence[Entry]:
        known = self._entries
        if known is not None:
            return known
        if self.position is not None:
            return (((), self.position, self.rest),)
        entries: list[Entry] = []
        if type(self.term) is Either:
            for state in self.term.states:
                entries += state.entries()
        else:
            self.owner.open(self.term, self.rest, (), entries)
        self._entries = entries = self.owner.merge(entries) if len(entries) > 1 else entries
        return entries

    def after(self, label: int) -> State:
        """The state that follows a lexeme that ended with `label`."""
        if self.branches is None:
            return self
        state = self.branches.get(label)
        if state is None:
            if type(self.term) is Either:
                state = self.owner.either([member.after(label) for member in self.term.states])
            else:
                state = self.owner.push(self.term(label), self.rest)
            self.branches[label] = state
        return state


class Either(NamedTuple):
    states: tuple[State, ...]


class Automaton:
    """The states of one request's grammar."""

    first_allowance = 128 << 10
    max_bytes = LIMITS.state_cache_bytes

    def __init__(self, request: Request) -> None:
        self.request = request
        self._states: dict[Any, State] = {}
        self._holes: dict[Hole, Term] = {}
        self._size = 0
        self.allowance = self.first_allowance
        self.end, self._shadow_end = (State(self, STOP, None, None, shadow) for shadow in (False, True))
        for end in self.end, self._shadow_end:
            end._entries = [((), STOP, end)]
        self.finished = State(self, NEVER, None, self.end, False)  # after a stop token

    def charge(self, size: int) -> None:
        self._size += size
        if self._size > self.allowance:
            if self._size > self.max_bytes:
                self.forget()
            self.allowance = min(max(2 * self._size, self.first_allowance), self.max_bytes)
            self.on_growth()

    def on_growth(self) -> None:
        """Called when `allowance`, the bytes that the states may take for now, has changed."""

    def forget(self) -> None:
        """Drops all states. With their cycles broken they are freed at once, and not by a garbage collection."""
        states, self._states, self._size = self._states, {}, 0
        for state in list(states.values()):
            state._entries = state.mask = state.edges = None
            if state.branches:
                state.branches = {}

    def _intern(self, key: Any, state: State) -> State:
        self.charge(STATE_BYTES)
        return self._states.setdefault(key, state)

    def push(self, term: Term, rest: State) -> State:
        key = (term, rest)
        return self._states.get(key) or self._intern(key, State(self, term, None, rest, rest.shadow))

    def inside(self, position: Position, rest: State) -> State:
        """No loop comes back to a word, or to a count. Only the edges that lead to those states keep them."""
        if type(position) is Word or is_fleeting(position):
            return State(self, None, position, rest, rest.shadow)
        key = (position, rest)
        return self._states.get(key) or self._intern(key, State(self, None, position, rest, rest.shadow))

    def _branching(self, key: Any, term: Any, rest: State | None, shadow: bool, hosts: bool) -> State:
        state = State(self, term, None, rest, shadow)
        state.branches, state.hosts = {}, hosts
        return self._intern(key, state)

    def either(self, states: Iterable[State]) -> State:
        members = tuple(
            dict.fromkeys(
                m for state in states for m in (state.term.states if type(state.term) is Either else (state,))
            )
        )
        if len(members) == 1:
            return members[0]
        key = frozenset(
            [state if state.position is None else (state.position, state.rest) for state in members]
        )
        return self._states.get(key) or self._branching(
            key, Either(members), None, members[0].shadow, any(state.hosts for state in members)
        )

    def fill(self, hole: Hole) -> Term:
        return self._holes.get(hole) or self._holes.setdefault(hole, hole.fill(self.request))

    def open(self, term: Any, rest: State, marks: tuple[Mark, ...], entries: list[Entry]) -> None:
        """Adds the entries of `term` followed by `rest`."""
        while True:
            kind = type(term)
            if kind is Then:
                if type(term.head) is Mark:
                    marks, term = (*marks, term.head), term.tail
                else:
                    term, rest = term.head, self.push(term.tail, rest)
            elif kind is Stretch:
                return entries.append((marks, term.start or start(term), rest))
            elif kind is Choice:
                for option in term.options:
                    self.open(option, rest, marks, entries)
                return None
            elif kind is Rule or kind is Members or kind is Items:
                term = term.body()
            elif kind is Switch:
                key = (term.then, rest)
                after = self._states.get(key) or self._branching(
                    key, term.then, rest, rest.shadow, term.hosts
                )
                return entries.append((marks, start(term.terminal), after))
            elif kind is Empty or kind is Mark:
                marks = marks if kind is Empty else (*marks, term)
                return entries.extend(
                    [(marks + m, *entry) for m, *entry in rest.entries()] if marks else rest.entries()
                )
            elif kind is Hole:
                term = self.fill(term)
            elif kind is Unclosed:
                term, rest = term.body, self._shadow_end
            else:
                return entries.append((marks, start(term), rest))

    def merge(self, entries: list[Entry]) -> list[Entry]:
        merged: dict[Any, Entry] = {}
        for entry in entries:
            marks, position, rest = entry
            known = merged.setdefault((marks, position, rest.shadow), entry)
            if known is not entry:
                merged[marks, position, rest.shadow] = (marks, position, self.either((known[2], rest)))
        # Where a value could be a string or another type, the other type comes first, and so wins.
        return sorted(merged.values(), key=_is_raw)


def _is_raw(entry: Entry) -> bool:
    return bool(entry[0]) and Mark.RAW in entry[0]
