"""Reads the text of a format file into a tree, with every rule written out in place."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedInput

from ..errors import GrammarError
from ..limits import LIMITS
from .text import WHITESPACE

_SYNTAX = r"""
start: (directive | rule)*
directive: DIRECTIVE NAME? text*
rule: HEAD choice
?choice: chain ("|" chain)*
?chain: repeat+
?repeat: atom REPEAT?
?atom: text | NAME -> name | "(" choice ")" | BUILTIN -> builtin | OPEN choice ("," choice)* ")" -> builtin
text: CARET? STRING

HEAD.2: /[A-Za-z_]\w*\s*::=/
OPEN.2: /@\w+\(/
NAME: /[A-Za-z_]\w*/
BUILTIN: /@\w+/
DIRECTIVE: /%\w+/
REPEAT: /[?*+]/
CARET: "^"
STRING: /"(?:[^"\\\n]|\\.)*"/ | /'(?:[^'\\\n]|\\.)*'/
%ignore /\s+/
%ignore /#[^\n]*/
"""
_DIRECTIVES = ("about", "alias", "stop", "never", "detect", "forbid", "parameter")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}
TYPES = ("string", "number", "boolean", "null", "object", "array")
REPEATERS = ("@each", "@items")
# Each built-in, with how many expressions it takes, or else the words that it takes.
_BUILTINS: dict[str, range | tuple[str, ...]] = {
    "@reasoning": (),
    "@content": (),
    "@unclosed": range(1, 2),
    "@bare": range(1, 2),
    "@call": range(1, 2),
    "@id": range(1, 2),
    "@name": ("json", "xml"),
    "@arguments": ("quoted",),
    "@each": range(1, 3),
    "@items": range(1, 3),
    "@key": ("xml",),
    "@value": ("raw", "json", "literal", "python", "framed", "quoted", *TYPES[1:]),
}


@dataclass(eq=False)
class Expression:
    """`kind` is "text", "ws", "chain", "choice", one of `?*+`, or a built-in's name.

    Two more are made here. `@id(x)` becomes "@id", x and "@id end". And where an `@each` or an `@items`
    comes again inside itself, "@again" stands for it.
    """

    kind: str
    place: str
    children: list[Expression] = field(default_factory=list)
    text: str = ""
    line_start: bool = False
    options: frozenset[str] = frozenset()
    usual: str = ""  # of whitespace
    pattern: str = ""  # of @match
    target: Expression | None = None  # of "@again"

    @property
    def is_marker(self) -> bool:
        return len(self.text.strip()) > 2

    @property
    def types(self) -> set[str]:
        """The JSON types that this built-in writes."""
        kind, options = (self.target or self).kind, self.options
        if kind in REPEATERS:
            return {"object" if kind == "@each" else "array"}
        is_plain = kind == "@value" and options & {"json", "literal"}
        types = set(options.intersection(TYPES) or TYPES["literal" not in options :]) if is_plain else set()
        return types | {"string"} if "raw" in options else types

    def walk(self) -> Iterator[Expression]:
        yield self
        for child in self.children:
            yield from child.walk()

    def error(self, reason: str) -> GrammarError:
        return GrammarError(f"{self.place}: {reason}")


@cache
def _parser() -> Lark:
    return Lark(_SYNTAX, parser="lalr", lexer="basic", propagate_positions=True)


def hint(name: str, known: Iterable[str]) -> str:
    import difflib  # Only errors pay for loading it.

    close = difflib.get_close_matches(name, list(known), 1)
    return f"; did you mean {close[0]!r}?" if close else ""


class Source:
    """A format file, with `values` in place of its `{parameters}`."""

    def __init__(self, text: str, filename: str, values: Mapping[str, str]) -> None:
        self.filename = filename
        try:
            statements: list[Any] = _parser().parse(text).children
        except UnexpectedInput as error:
            if isinstance(error, UnexpectedCharacters):
                found = "text without a closing quote" if error.char in "\"'" else repr(error.char)
            else:
                found = repr(str(error.token)) if error.token else "end of file"  # type: ignore[attr-defined]
            raise GrammarError(f"{filename}:{error.line}:{error.column}: unexpected {found}") from None
        self._rules: dict[str, Any] = {}
        self._values: dict[str, str] = {}
        self._atoms = 0
        self._open: dict[
            str, Expression
        ] = {}  # each @each and @items that is being written out, by its place
        self.parameters: dict[str, list[str]] = {}  # each with the markers that show its value
        self.directives: dict[str, list[Expression]] = {name: [] for name in _DIRECTIVES}
        for statement in sorted(statements, key=lambda statement: statement.children[0] != "%parameter"):
            head, *rest = statement.children
            if statement.data == "directive":
                self._directive(head, rest, values)
            elif (name := head.removesuffix("::=").strip()) in (*self._rules, "ws"):
                raise self._error(head, f"{name!r} is already defined")
            else:
                self._rules[name] = rest[0]
        for name in values.keys() - self.parameters:
            raise GrammarError(f"{filename} has no parameter {name!r}{hint(name, self.parameters)}")
        if "reply" not in self._rules:
            raise GrammarError(f"{filename}: there is no rule named 'reply'")
        try:
            self.reply = self._expression(self._rules["reply"], ("reply",))
        except RecursionError:
            raise GrammarError(f"{filename}: the rules are nested too deeply") from None

    def _place(self, item: Any) -> str:
        where = item if isinstance(item, Token) else item.meta
        return f"{self.filename}:{where.line}:{where.column}"

    def _error(self, item: Any, reason: str) -> GrammarError:
        return GrammarError(f"{self._place(item)}: {reason}")

    def _directive(self, head: Token, rest: list[Any], values: Mapping[str, str]) -> None:
        if head[1:] not in _DIRECTIVES:
            raise self._error(head, f"no directive named {head[1:]!r}{hint(head[1:], _DIRECTIVES)}")
        named = bool(rest) and isinstance(rest[0], Token)
        if named != (head == "%parameter"):
            raise self._error(head, f"{head} takes {'quoted texts' if named else 'a name first'}")
        if named:
            name = str(rest[0])
            self.parameters[name] = [self._text(marker).text for marker in rest[1:]]
            self._values[name] = values.get(name, "")
        else:
            self.directives[head[1:]] += map(self._text, rest)

    def _text(self, tree: Any) -> Expression:
        def replace(found: re.Match[str]) -> str:
            if found[2]:
                return self._values.get(found[2], found[0])
            if found[1] not in _ESCAPES:
                raise self._error(tree, f"unknown escape \\{found[1]}")
            return _ESCAPES[found[1]]

        text = re.sub(r"\\(.)|\{(\w+)\}", replace, tree.children[-1][1:-1])
        if not text:
            raise self._error(tree, "a text can't be empty")
        return Expression("text", self._place(tree), text=text, line_start=len(tree.children) == 2)

    def _expression(self, tree: Any, trail: tuple[str, ...]) -> Expression:
        """`trail` has the rules that are being written out, back to the nearest @each or @items."""
        self._atoms += 1
        if self._atoms > LIMITS.format_atoms:
            raise self._error(tree, f"written out, the rules have over {LIMITS.format_atoms} parts")
        place, (head, *rest) = self._place(tree), tree.children
        if tree.data == "text":
            return self._text(tree)
        if tree.data == "repeat":
            return Expression(str(rest[0]), place, [self._expression(head, trail)])
        if tree.data == "builtin":
            return self._builtin(head, rest, trail)
        if tree.data == "name":
            if head == "ws":
                return Expression("ws", place)
            if head not in self._rules:
                raise self._error(head, f"no rule named {str(head)!r}{hint(head, self._rules)}")
            if head in trail:
                raise self._error(
                    head, f"{str(head)!r} refers to itself; repeat with * or +, or nest with @each"
                )
            return self._expression(self._rules[head], (*trail, head))
        return _join(str(tree.data), place, [self._expression(child, trail) for child in tree.children])

    def _builtin(self, head: Token, arguments: list[Any], trail: tuple[str, ...]) -> Expression:
        name, place = head.removesuffix("("), self._place(head)
        if name in ("@ws", "@match"):
            given = self._text(arguments[0]).text if [tree.data for tree in arguments] == ["text"] else ""
            if name == "@match" and not given:
                raise self._error(head, '@match takes a regular expression, as in @match("[0-9]{1,4}")')
            if name == "@match":
                return Expression(name, place, pattern=given)
            if not given or given.strip(WHITESPACE) or len(given) > LIMITS.whitespace:
                raise self._error(head, r'@ws takes the whitespace that is usual there, as in @ws("\n")')
            return Expression("ws", place, usual=given)
        takes = _BUILTINS.get(name)
        if takes is None:
            raise self._error(head, f"no built-in named {name!r}{hint(name, [*_BUILTINS, '@ws', '@match'])}")
        if isinstance(takes, range):
            if len(arguments) not in takes:
                raise self._error(head, f"{name} takes {' or '.join(map(str, takes))} expression in brackets")
            return self._wrapper(Expression(name, place), arguments, trail)
        for tree in arguments:
            if tree.data != "name" or tree.children[0] not in takes:
                raise self._error(tree, f"{name} takes {', '.join(takes) or 'no options'}")
        return Expression(name, place, options=frozenset(str(tree.children[0]) for tree in arguments))

    def _wrapper(self, outer: Expression, arguments: list[Any], trail: tuple[str, ...]) -> Expression:
        place = outer.place
        if place in self._open:
            return Expression("@again", place, target=self._open[place])
        if outer.kind in REPEATERS:
            self._open[place], trail = outer, ()
        children = [self._expression(tree, trail) for tree in arguments]
        self._open.pop(place, None)
        if outer.kind == "@id":
            return _join("chain", place, [outer, *children, Expression("@id end", place)])
        outer.children = children
        return outer


def _join(kind: str, place: str, children: list[Expression]) -> Expression:
    parts = [part for child in children for part in (child.children if child.kind == kind else [child])]
    return Expression(kind, place, parts)
