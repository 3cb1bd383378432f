"""One `@call` of a format file, and the terms that it becomes for each tool."""

from __future__ import annotations

import re
from functools import partial

from ..schema.checked import Schema
from ..schema.request import Request
from .escapes import JSON
from .ir import ANY_BYTE, Hole, Mark, Rule, Switch, Term, Then, sequence, span, words
from .links import Links, split
from .pairs import Layout, as_xml, unwritable
from .syntax import Expression
from .template import Template, fixed
from .text import WHITESPACE
from .values import QUOTED_JSON, Values


class Call:
    def __init__(self, tree: Expression, markers: set[str]) -> None:
        body = tree.children[0]
        links = Links(body, deep=True)
        before, after = split(body, "@name")
        name = body.children[len(before)]
        self._after_name = Template(after)
        self.opener = next(part for part in body.children if part.kind != "@id")
        self._escapes = JSON if "json" in name.options else None
        self._is_xml = "xml" in name.options
        closers = {after.text[:1] for after in links.follow[name]}
        self._name_follow = ANY_BYTE if "" in closers else "".join(sorted(closers)).encode()
        self._layout = Layout(body, links, markers) if any(p.kind == "@each" for p in body.walk()) else None
        # A marker that begins like a word, as "json" does, is no danger in a name.
        tags = "".join(f"|{re.escape(marker)}" for marker in markers if not marker.lstrip()[0].isalnum())
        self._find_tag = re.compile(rf"\A[{WHITESPACE}]|[{WHITESPACE}]\Z{tags}").search
        self.is_raw = bool(self._layout) or not self._escapes
        mark = Mark.JSON_NAME if self._escapes else Mark.XML_NAME if self._is_xml else Mark.NAME
        self.term = sequence(Mark.CALL, fixed(before), mark, Hole(self._names), Mark.CALL_END)

    def check(self, tool: Schema) -> None:
        """Text that is written raw has no escapes, so some would read as the call's own markers."""
        name = str(tool.tool)
        if not self._escapes and not name.isidentifier() and self._find_tag(name):
            raise unwritable("name", name, tool, None)
        if self._layout:
            self._layout.check(tool)

    def _names(self, request: Request) -> Term:
        tools = (
            {as_xml(name): tool for name, tool in request.tools.items()} if self._is_xml else request.tools
        )
        in_order = [tools[name] for name in sorted(tools)]
        return Switch(
            words(tools, self._escapes, self._name_follow), lambda index: self._tool(in_order[index])
        )

    def _tool(self, tool: Schema) -> Term:
        """Everything after the name. Most tools are never called, and never get here."""
        term: Term | None = tool.terms.get(self)
        if term is None:
            tool.terms[self] = term = Then(Mark.END, self._after_name.fill(partial(self._arguments, tool)))
        return term

    def _arguments(self, tool: Schema, part: Expression) -> Term:
        if self._layout and part.kind == "@each":
            return self._layout.arguments(part, tool.node)
        quoted = "quoted" in part.options
        if quoted not in tool.terms:  # A format's calls may differ in their markers alone.
            values = Values(QUOTED_JSON) if quoted else Values()
            body = Rule(str(tool.tool), partial(values.shapes, tool.node.shapes))
            tool.terms[quoted] = span(Mark.QUOTED if quoted else Mark.ARGUMENTS, body)
        term: Term = tool.terms[quoted]
        return term
