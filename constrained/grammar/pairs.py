"""Arguments that a format file spells out: `@each` for an object's pairs, and `@items` for an array's items."""

from __future__ import annotations

import re
import string
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from ..errors import SchemaError
from ..schema.checked import Schema
from ..schema.dialect import escape
from ..schema.pattern import ANY_TEXT, Pattern, with_patterns
from ..schema.proofs import children, has_enough, needed
from ..schema.shapes import Array, Node, Object, Shape, Strings
from .ir import EMPTY, Chars, Mark, Record, Rule, Syntax, Term, Then, Words, choice, sequence, words
from .links import Links, parts_of, split, split_echo
from .styles import Style
from .syntax import Expression
from .template import fixed, template
from .text import WHITESPACE, Ban, free_text, raw_string
from .values import Notation, Values, items_of, rule_name

_SIGNS = frozenset(string.punctuation) - {"_"}


def as_xml(text: str) -> str:
    return text.replace("&", "&amp;").replace('"', "&quot;")


def unwritable(what: str, text: str, tool: Schema, pointer: str | None) -> SchemaError:
    reason = (
        f"this format can't write the {what} {text!r:.200}, since it would read as the format's own markers"
    )
    return SchemaError(reason, pointer, tool.tool)


def _opening(parts: list[Expression]) -> str:
    return "".join(takewhile(bool, (part.text for part in parts)))


class Layout:
    """The `@each`, `@items` and `@value` of one call."""

    def __init__(self, body: Expression, links: Links, markers: set[str]) -> None:
        parts = list(body.walk())
        self.styles = {part: Style(part, links, markers) for part in parts if part.kind == "@value"}
        self.items = {
            part: (template(part.children[:1]), fixed(part.children[1:]))
            for part in parts
            if part.kind == "@items"
        }
        self.nests = bool(self.items) or any(part.kind == "@again" for part in parts)
        self.texts = {part.text for part in parts if part.text.strip()}
        self.pairs = {part: _Pairs(self, part, links, markers) for part in parts if part.kind == "@each"}
        self._find_closer = re.compile(
            "|".join(re.escape(pairs.closer) for pairs in self.pairs.values())
        ).search
        ends = {end for style in self.styles.values() for end in style.ends}
        self._find_end = re.compile("|".join(ends) or "(?!)").search

    def arguments(self, part: Expression, node: Node) -> Term:
        return self.pairs[part].term(_Terms(self), node)

    def check(self, tool: Schema) -> None:
        """Refuses a key, or a member of an enum, that would end before its end."""
        nodes, seen = [tool.node], {tool.node}
        for node in nodes:
            for shape in node.shapes:
                if type(shape) is Strings and (member := next(filter(self._find_end, shape.values), "")):
                    raise unwritable("enum member", member, tool, _pointer(node, tool))
                if not (self.nests or node is tool.node):  # Below that, values are JSON.
                    continue
                if type(shape) is Object:
                    for key in filter(self._find_closer, shape.properties):
                        if shape.value(key[: self._find_closer(key).start()]).shapes:  # type: ignore[union-attr]
                            raise unwritable("key", key, tool, f"{node.pointer}/properties/{escape(key)}")
                nodes += (new := [child for child in dict.fromkeys(children(shape)) if child not in seen])
                seen.update(new)


def _pointer(node: Node, tool: Schema) -> str:
    """The nodes of a plain schema keep none."""
    objects = (shape for shape in tool.node.shapes if isinstance(shape, Object))
    keys = (key for shape in objects for key, child in shape.properties.items() if child is node)
    return next((f"/properties/{escape(key)}" for key in keys), node.pointer)


class _Terms:
    """Fills a layout's built-ins for the nodes of one schema. What holds other values is built once for each."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._values: dict[Notation, Values] = {}
        self._built: dict[tuple[Expression, Node], Term] = {}
        self.keys: dict[_Pairs, dict[Any, Words]] = {}

    def builtin(self, node: Node, part: Expression) -> Term:
        if style := self._layout.styles.get(part):
            if style.notation not in self._values:
                self._values[style.notation] = Values(style.notation)
            return style.term(node, self._values[style.notation])
        key = (part := part.target or part, node)
        if key not in self._built:
            self._built[key] = self._object(part, node) if part.kind == "@each" else self._array(part, node)
        return self._built[key]

    def _object(self, part: Expression, node: Node) -> Term:
        return sequence(Mark.OBJECT, self._layout.pairs[part].term(self, node), Mark.OBJECT_END)

    def _array(self, part: Expression, node: Node) -> Term:
        item, separator = self._layout.items[part]

        def rule(inner: Node) -> Term:
            return Rule(rule_name(inner), partial(item.fill, partial(self.builtin, inner)))

        items = choice(items_of(shape, rule, separator) for shape in node.shapes if isinstance(shape, Array))
        return sequence(Mark.ARRAY, items, Mark.ARRAY_END)


class _Pairs:
    """One `@each`."""

    def __init__(self, layout: Layout, tree: Expression, links: Links, markers: set[str]) -> None:
        pair, *separator = tree.children
        before, after = split(pair, "@key")
        key = pair.children[len(before)]
        self._is_xml = "xml" in key.options
        mark = Mark.XML_KEY if self._is_xml else Mark.KEY
        self._before_first = sequence(fixed(before), mark)
        self._before_next = sequence(fixed(separator + before), mark)
        after, tail = split_echo(after)
        self._after_echo = fixed(tail.children) if tail else None
        self._after_key = template([after])
        self.closer = links.follow[key][0].text
        opening = _opening(before)
        # Only a marker tells a key from what else can stand there. Without one, its first character must.
        signs = _SIGNS.intersection("".join(layout.texts)) if layout.nests or not opening else ()
        self._not_first = "".join(sorted(signs)) + WHITESPACE * (not opening)
        bans = {self.closer, *markers, *(() if opening else layout.texts), *'&"' * self._is_xml}
        self._key_text = text = free_text(frozenset(map(Ban, bans)), "a key")
        self._any_key = Chars(text, text.start(self._not_first), None, self.closer.encode()[:1])
        tags = (_opening(parts_of(part.children[0])) for part in layout.items)
        rests = [tag.removeprefix(opening) for tag in tags if tag.startswith(opening)]
        self._item_keys = [rest.partition(self.closer)[0] for rest in rests if self.closer in rest]
        self._after_plain_key = with_patterns(lambda *shapes: self._after(_Terms(layout), Node([*shapes])))

    def term(self, terms: _Terms, node: Node) -> Term:
        known = terms.keys.setdefault(self, {})
        syntax = Syntax(self._key, self._before_first, self._before_next, partial(self._value, terms), known)
        shapes = [shape for shape in node.shapes if isinstance(shape, Object)]
        if self._item_keys and any(isinstance(shape, Array) for shape in node.shapes):
            shapes = list(filter(_has_value, map(self._unlike_an_array, shapes)))
        return choice(Record(_in_xml(shape) if self._is_xml else shape, syntax) for shape in shapes)

    def _unlike_an_array(self, shape: Object) -> Object:
        """A key that is spelled as an item's tag holds only scalars, or the readings would double at each level."""
        flat = {
            key: Node([inner for inner in shape.value(key).shapes if not isinstance(inner, Array | Object)])
            for key in self._item_keys
        }
        return replace(shape, properties=shape.properties | flat)

    def _after(self, terms: _Terms, node: Node) -> Term:
        return Then(Mark.END, self._after_key.fill(partial(terms.builtin, node)))

    def _value(self, terms: _Terms, node: Node, key: str | None) -> Term:
        """From the end of a key to the end of its pair. All tools share the terms of plain strings and numbers."""
        if any(isinstance(shape, Array | Object | Strings) for shape in node.shapes):
            term = self._after(terms, node)
        else:
            term = self._after_plain_key(*node.shapes)
        if self._after_echo is None:
            return term
        # An automaton can't remember an undeclared key, so any may close it.
        echo = self._any_key if key is None else words([key], None, self._any_key.follow) if key else EMPTY
        return sequence(term, echo, self._after_echo)

    def _key(self, pattern: Pattern) -> Chars:
        if pattern is ANY_TEXT:
            return self._any_key
        language = raw_string(self._key_text, pattern)
        state = (language.text.start(self._not_first), pattern.start)
        if not language.fits(state, 0, None):
            state = (language.text.start(), pattern.start)
        return Chars(language, state, None, self._any_key.follow)


def _has_value(shape: Shape) -> bool:
    return all(node.shapes for node in needed(shape)) and has_enough(shape, attrgetter("shapes"))


def _in_xml(shape: Object) -> Object:
    if "".join(shape.properties).replace("_", "").isalnum():
        return shape
    return replace(
        shape,
        properties={as_xml(key): node for key, node in shape.properties.items()},
        required=frozenset(map(as_xml, shape.required)),
        implies={as_xml(key): frozenset(map(as_xml, keys)) for key, keys in (shape.implies or {}).items()},
    )
