"""One `@call` of a format file, and the terms that it becomes for each tool."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import groupby

from ..errors import SchemaError
from ..schema.checked import Schema
from ..schema.dialect import escape
from ..schema.pattern import ANY_TEXT, Pattern
from ..schema.request import Request
from ..schema.shapes import Array, Node, Object, Strings
from .ir import (
    ANY_BYTE,
    EMPTY,
    Chars,
    Hole,
    Mark,
    Record,
    Rule,
    Switch,
    Syntax,
    Term,
    Then,
    choice,
    literal,
    sequence,
    span,
    stretch,
    words,
)
from .links import Links, split
from .syntax import Expression
from .text import GAP, WHITESPACE, Ban, FreeText, raw_string, whitespace
from .values import JsonValues, PairValues


class Template:
    """A part of a format, with gaps where its built-ins stand. All that lies between them is built once."""

    def __init__(self, tree: Expression) -> None:
        self._tree = tree
        self._parts: list[Template | Term] = []
        for is_fixed, run in groupby(
            tree.children if tree.kind[0] != "@" else (), lambda t: t.kind in ("text", "ws")
        ):
            if not is_fixed:
                self._parts += map(Template, run)
                continue
            terminals = [literal(part.text) if part.text else whitespace(0, part.usual) for part in run]
            self._parts += [stretch(*terminals)] if tree.kind == "chain" else terminals

    def fill(self, builtin: Callable[[Expression], Term]) -> Term:
        kind = self._tree.kind
        if kind[0] == "@":
            return builtin(self._tree)
        parts = [part.fill(builtin) if isinstance(part, Template) else part for part in self._parts]
        if kind == "chain":
            return sequence(*parts)
        if kind == "choice":
            return choice(parts)
        if kind == "?":
            return choice([*parts, EMPTY])
        more: Term = Rule("more", lambda: choice([sequence(*parts, more), EMPTY]))
        return more if kind == "*" else sequence(*parts, more)


def _fixed(parts: list[Expression]) -> Term:
    return Template(Expression("chain", "", parts)).fill(lambda builtin: EMPTY)


class Call:
    def __init__(self, tree: Expression, markers: set[str]) -> None:
        body = tree.children[0]
        links = Links(body, deep=True)
        name = next(part for part in body.children if part.kind == "@name")
        before, after = split(body, "@name")
        self._after_name = Template(after)
        self.opener = before[0]
        self._name_escapes = int("json" in name.options)
        closers = {after.text[:1] for after in links.follow[name]}
        self._name_follow = ANY_BYTE if "" in closers else "".join(sorted(closers)).encode()
        self._pairs = {part: _Pairs(part, links, markers) for part in body.walk() if part.kind == "@each"}
        self._markers = markers
        self.is_raw = bool(self._pairs) or not self._name_escapes
        name_mark = Mark.JSON_NAME if self._name_escapes else Mark.NAME
        self.term = sequence(Mark.CALL, _fixed(before), name_mark, Hole(self._names), Mark.CALL_END)

    def check(self, tool: Schema) -> None:
        """Text that is written raw has no escapes, so some would read as the call's own markers."""
        name = str(tool.tool)
        if not self._name_escapes and (
            name != name.strip(WHITESPACE) or any(marker in name for marker in self._markers)
        ):
            raise _unwritable("name", name, tool, None)
        for pairs in self._pairs.values():
            pairs.check(tool)

    def _names(self, request: Request) -> Term:
        tools = [request.tools[name] for name in sorted(request.tools)]
        names = words(request.tools, self._name_escapes, self._name_follow)
        return Switch(names, lambda index: self._tool(tools[index]))

    def _tool(self, tool: Schema) -> Term:
        """Everything after the name. Most tools are never called, and never get here."""
        term: Term | None = tool.terms.get(self)
        if term is None:
            tool.terms[self] = term = Then(Mark.END, self._after_name.fill(partial(self._arguments, tool)))
        return term

    def _arguments(self, tool: Schema, part: Expression) -> Term:
        if part.kind == "@each":
            return self._pairs[part].term(tool.node)
        quoted = "quoted" in part.options
        if quoted not in tool.terms:  # A format's calls may differ in their markers alone.
            body = Rule(str(tool.tool), partial(JsonValues(quoted).shapes, tool.node.shapes))
            tool.terms[quoted] = span(Mark.QUOTED if quoted else Mark.ARGUMENTS, body)
        term: Term = tool.terms[quoted]
        return term


def _unwritable(what: str, text: str, tool: Schema, key: str | None) -> SchemaError:
    reason = (
        f"this format can't write the {what} {text!r:.200}, since it would read as the format's own markers"
    )
    return SchemaError(reason, None if key is None else f"/properties/{escape(key)}", tool.tool)


class _Pairs:
    """One `@each`: the arguments as key/value pairs."""

    def __init__(self, tree: Expression, links: Links, markers: set[str]) -> None:
        pair, *separator = tree.children
        before, after = split(pair, "@key")
        self._after_key = Template(after)
        self._before_first = sequence(_fixed(before), Mark.KEY)
        self._before_next = sequence(_fixed(separator), self._before_first)
        self._values = {}
        self._value_ends: list[re.Pattern[str]] = []
        for part in pair.walk():
            closer = links.follow[part][0].text if part.kind in ("@key", "@value") else ""
            if part.kind == "@key":
                self._key_closer = closer
                self._key_text = key = FreeText(map(Ban, {closer, *markers}), "a key")
                self._any_key = Chars(key, key.start(), 0, closer.encode()[:1])
            elif part.kind == "@value":
                followers = {after.text for after in links.texts_after(links.follow[part][0])}
                bans = [
                    Ban(closer + GAP + marker.lstrip()) for marker in markers | followers if marker.strip()
                ]
                if bans and "raw" in part.options:
                    self._value_ends.append(
                        re.compile("|".join(re.escape(ban.text) for ban in bans).replace(GAP, r"\s*"))
                    )
                self._values[part] = PairValues(
                    part.options, FreeText(bans, "text", closer, "framed" in part.options)
                )
        self._after_plain_key = lru_cache(maxsize=256)(
            lambda *shapes: self._member(JsonValues(), Node([*shapes]))
        )

    def check(self, tool: Schema) -> None:
        for shape in tool.node.shapes:
            assert isinstance(shape, Object)
            for key, node in shape.properties.items():
                before, closer, _ = key.partition(self._key_closer)
                if closer and shape.value(before).shapes:
                    raise _unwritable("key", key, tool, key)
                for member in (
                    text for inner in node.shapes if isinstance(inner, Strings) for text in inner.values
                ):
                    if any(ban.search(member) for ban in self._value_ends):
                        raise _unwritable("enum member", member, tool, key)

    def _member(self, json: JsonValues, node: Node) -> Term:
        return Then(Mark.END, self._after_key.fill(lambda part: self._values[part].term(node, json)))

    def _value(self, json: JsonValues, node: Node) -> Term:
        """From the end of a key to the end of its pair. All tools share the terms of plain strings and numbers."""
        if any(isinstance(shape, Array | Object | Strings) for shape in node.shapes):
            return self._member(json, node)
        return self._after_plain_key(*node.shapes)

    def term(self, arguments: Node) -> Term:
        syntax = Syntax(
            self._key, self._before_first, self._before_next, partial(self._value, JsonValues()), {}
        )
        return choice(Record(shape, syntax) for shape in arguments.shapes if isinstance(shape, Object))

    def _key(self, pattern: Pattern) -> Chars:
        if pattern is ANY_TEXT:
            return self._any_key
        language = raw_string(self._key_text, pattern)
        return Chars(language, (language.text.start(), pattern.start), 0, self._any_key.follow)
