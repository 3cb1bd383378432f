"""One `@call` of a format file, and the terms that it becomes for each tool."""

from __future__ import annotations

from collections.abc import Callable

from ..schema.checked import Schema
from ..schema.request import Request
from ..schema.shapes import Node, Object
from .ir import (
    ANY_BYTE,
    EMPTY,
    Chars,
    Hole,
    Mark,
    Rule,
    Switch,
    Term,
    Then,
    choice,
    literal,
    sequence,
    span,
    words,
)
from .links import Links, split
from .syntax import Expression
from .text import GAP, Ban, FreeText, whitespace
from .values import JsonValues, PairValues, record


def build(tree: Expression, builtin: Callable[[Expression], Term]) -> Term:
    """The term for `tree`, with `builtin` for each built-in in it."""
    if tree.kind == "text":
        return literal(tree.text)
    if tree.kind == "ws":
        return whitespace()
    if tree.kind.startswith("@"):
        return builtin(tree)
    parts = [build(child, builtin) for child in tree.children]
    if tree.kind == "chain":
        return sequence(*parts)
    if tree.kind == "choice":
        return choice(parts)
    if tree.kind == "?":
        return choice([*parts, EMPTY])
    more: Term = Rule("more", lambda: choice([sequence(*parts, more), EMPTY]))
    return more if tree.kind == "*" else sequence(*parts, more)


def _fixed(parts: list[Expression]) -> Term:
    return sequence(*(build(part, lambda _: EMPTY) for part in parts))


class Call:
    def __init__(self, tree: Expression, markers: set[str]) -> None:
        body = tree.children[0]
        links = Links(body, deep=True)
        name = next(part for part in body.children if part.kind == "@name")
        before, self._after_name = split(body, "@name")
        self.opener = before[0]
        self._name_escapes = int("json" in name.options)
        closers = {after.text[:1] for after in links.follow[name]}
        self._name_follow = ANY_BYTE if "" in closers else "".join(sorted(closers)).encode()
        self._pairs = {part: _Pairs(part, links, markers) for part in body.walk() if part.kind == "@each"}
        name_mark = Mark.JSON_NAME if self._name_escapes else Mark.NAME
        self.term = sequence(Mark.CALL, _fixed(before), name_mark, Hole(self._names), Mark.CALL_END)

    def _names(self, request: Request) -> Term:
        tools = [request.tools[name] for name in sorted(request.tools)]
        names = words(request.tools, self._name_escapes, self._name_follow)
        return Switch(names, lambda index: self._tool(tools[index]))

    def _tool(self, tool: Schema) -> Term:
        """Everything after the name. Most tools are never called, and never get here."""
        if self not in tool.terms:

            def arguments(part: Expression) -> Term:
                if part.kind == "@each":
                    return self._pairs[part].term(tool.node)
                quoted = "quoted" in part.options
                body = Rule("arguments", lambda: JsonValues(quoted).shapes(tool.node.shapes))
                return span(Mark.QUOTED if quoted else Mark.ARGUMENTS, body)

            tool.terms[self] = Rule(
                str(tool.tool), lambda: Then(Mark.END, build(self._after_name, arguments))
            )
        term: Term = tool.terms[self]
        return term


class _Pairs:
    """One `@each`: the arguments as key/value pairs."""

    def __init__(self, tree: Expression, links: Links, markers: set[str]) -> None:
        pair, *separator = tree.children
        before, self._after_key = split(pair, "@key")
        self._before_first = sequence(_fixed(before), Mark.KEY)
        self._before_next = sequence(_fixed(separator), self._before_first)
        self._values = {}
        for part in pair.walk():
            closer = links.follow[part][0].text if part.kind in ("@key", "@value") else ""
            if part.kind == "@key":
                key = FreeText(map(Ban, {closer, *markers}), "a key")
                self._any_key = Chars(key, key.start(), 0, closer.encode()[:1])
            elif part.kind == "@value":
                followers = {after.text for after in links.texts_after(links.follow[part][0])}
                bans = [
                    Ban(closer + GAP + marker.lstrip()) for marker in markers | followers if marker.strip()
                ]
                self._values[part] = PairValues(
                    part.options, FreeText(bans, "text", closer, "framed" in part.options)
                )

    def term(self, arguments: Node) -> Term:
        json = JsonValues()

        def after_key(node: Node) -> Term:
            return Then(Mark.END, build(self._after_key, lambda part: self._values[part].term(node, json)))

        return choice(
            record(shape, self._any_key, self._before_first, self._before_next, after_key)
            for shape in arguments.shapes
            if isinstance(shape, Object)
        )
