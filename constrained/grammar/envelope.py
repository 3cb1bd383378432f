"""Everything around the calls: a format's `reply` rule, with the request's policy applied.

`tool_choice`, parallel calls and `response_format` are applied here, once, for any format. The
format's atoms are paired with a small state (has there been a call? an answer?), and whatever can't
reach the end of the reply is dropped. The result doesn't depend on the tools, so requests share it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from ..schema.request import Request
from .bare import Lead
from .calls import Call
from .ir import EMPTY, Chars, Hole, Mark, Rule, Switch, Term, Unclosed, choice, sequence, span, stretch
from .links import END, START, Links
from .syntax import Expression
from .template import terminal
from .text import GAP, LINE_START, UNQUOTED, Ban, Where, free_text, whitespace
from .values import Values


class Policy(Struct, frozen=True):
    callable: bool
    required: bool
    parallel: bool
    answer: bool
    prefilled: bool = False  # Content before a required call is free, since the prompt wrote it.


class _Place(NamedTuple):
    """Just after `atom`."""

    atom: Expression
    called: bool = False  # stays False where it makes no difference
    answered: bool = False


def answer_term(request: Request) -> Term:
    schema = request.answer
    assert schema is not None
    term: Term = schema.terms.setdefault(None, Rule("answer", lambda: Values().shapes(schema.node.shapes)))
    return span(Mark.ANSWER, term)


_ANSWER = sequence(whitespace(), Hole(answer_term), whitespace())


class Envelope:
    def __init__(
        self,
        links: Links,
        calls: Mapping[Expression, Call],
        leads: Mapping[Expression, list[Lead]],
        forbidden: list[Expression],
        policy: Policy,
    ) -> None:
        self._leads = leads
        self._links = links
        self._calls = calls
        self._policy = policy
        self._rules: dict[Hashable, Term] = {}
        self._next: dict[_Place, list[_Place]] = {}
        todo = [_Place(START)]
        while todo:
            place = todo.pop()
            if place not in self._next:
                self._next[place] = list(self._steps(place))
                todo += self._next[place]
        while dead := {place for place, steps in self._next.items() if not steps and place.atom is not END}:
            self._next = {
                p: [s for s in steps if s not in dead] for p, steps in self._next.items() if p not in dead
            }
        self.is_empty = _Place(START) not in self._next
        openers = [self._marker(atom) for atom in list(links.follow) if self._opens_call(atom)]
        self._openers = {(marker.text, marker.line_start) for marker in openers + forbidden}

    @property
    def term(self) -> Term:
        return self._after(_Place(START), False)

    def _steps(self, place: _Place) -> Iterator[_Place]:
        policy = self._policy
        for atom in self._links.follow[place.atom]:
            if atom is END:
                if place.called or not (policy.required or (policy.answer and not place.answered)):
                    yield place._replace(atom=atom)
            elif atom.kind == "@call":
                if policy.callable and (policy.parallel or not place.called):
                    yield _Place(
                        atom, policy.required or policy.answer or not policy.parallel, place.answered
                    )
            else:
                yield place._replace(atom=atom)
                if (
                    atom.kind == "@content"
                    and policy.answer
                    and not place.answered
                    and self._may_speak(place)
                ):
                    yield _Place(atom, place.called, True)

    def _may_speak(self, place: _Place) -> bool:
        policy = self._policy
        if place.called:  # A model that is denied a second call would write it as text.
            return policy.parallel or policy.answer
        return policy.prefilled or not policy.required

    def _marker(self, atom: Expression) -> Expression:
        return self._calls[atom].opener if atom.kind == "@call" else atom

    def _opens_call(self, atom: Expression) -> bool:
        """Whether `atom` is a call's marker, or one after free text that a call must follow, as a section's is."""
        ends_content = any(
            atom in follow for before, follow in self._links.follow.items() if before.kind == "@content"
        )
        if atom.kind == "@call":
            return ends_content or self._marker(atom).is_marker
        if atom.kind != "text" or not ends_content:
            return False
        reached = [atom]
        for before in reached:
            reached += [
                a for a in self._links.follow.get(before, ()) if a.kind != "@call" and a not in reached
            ]
        return END not in reached

    def _after(self, place: _Place, mid_line: bool) -> Term:
        """The rest of the reply."""
        if place.atom is END:
            return EMPTY
        steps = [step for step in self._next[place] if not (mid_line and self._marker(step.atom).line_start)]
        key = (place.answered, len(steps), *self._next[place])
        if key not in self._rules:
            self._rules[key] = Rule("reply", lambda: choice(self._step(place, step) for step in steps))
        return self._rules[key]

    def _step(self, before: _Place, place: _Place) -> Term:
        atom, rest = place.atom, self._after(place, False)
        if atom.kind == "@call":
            return sequence(self._calls[atom].term, rest)
        if atom.kind == "@unclosed":
            return Unclosed(rest)
        if atom.kind in ("text", "ws"):
            run = [place]  # What must follow is read as one lexeme with it.
            while len(later := self._next[run[-1]]) == 1 and later[0].atom.kind in ("text", "ws"):
                run += later
            return sequence(stretch(*(terminal(step.atom) for step in run)), self._after(run[-1], False))
        if atom.kind in ("@bare", "end"):
            return rest
        if atom.kind == "@content" and (self._policy.answer or not self._may_speak(place)):
            return sequence(whitespace() if place.answered == before.answered else _ANSWER, rest)
        is_reasoning = atom.kind == "@reasoning"
        endings = [sequence(Mark.END, self._after(place, label != LINE_START)) for label in (0, LINE_START)]
        leads = [
            lead for rival in self._links.past_blanks(before.atom) for lead in self._leads.get(rival, ())
        ]
        text = self._text(before, place, [lead.text for lead in leads])
        ways: list[Term] = [Switch(text, endings.__getitem__, hosts=is_reasoning)]
        ways += [lead.as_text(text, endings.__getitem__) for lead in leads]
        return sequence(Mark.REASONING if is_reasoning else Mark.CONTENT, choice(ways))

    def _first_markers(self, place: _Place) -> Iterator[Expression]:
        for step in self._next[place]:
            if step.atom.kind in ("ws", "@unclosed"):
                yield from self._first_markers(step)
            elif step.atom.kind in ("text", "@call"):
                yield self._marker(step.atom)

    def _text(self, before: _Place, place: _Place, leads: list[str]) -> Chars:
        """Free text that stops at the markers that can follow it, and doesn't begin like one that could replace it."""
        closers = {
            (marker.text, marker.line_start)
            for marker in (self._marker(step.atom) for step in self._next[place])
            if marker.kind == "text"
        }
        openers = self._openers if place.atom.kind == "@content" else set()
        bans = []
        for text, line_start in closers | openers:
            where = Where.LINE_START if line_start else Where.ANYWHERE
            if (text, line_start) not in openers:
                bans.append(Ban(text, where))
            elif (text, line_start) in closers:
                bans.append(Ban(text + UNQUOTED, where))
            else:  # No call can open here. Ban the marker itself, or a model that wants one is made to quote it.
                bans += [
                    Ban(text + UNQUOTED, where),
                    Ban(text, where if line_start else Where.NOT_AFTER_BACKTICK),
                ]
        description = place.atom.kind[1:] + (
            " (no call can open here)" if openers and not closers & openers else ""
        )
        language = free_text(frozenset(bans), description)
        rivals = [GAP + marker.text.lstrip() for marker in self._first_markers(before) if marker.text.strip()]
        follow = {marker.text.encode()[0] for marker in self._first_markers(place)}
        return Chars(
            language, language.start(rivals + leads, at_line_start=True), None, bytes(sorted(follow))
        )
