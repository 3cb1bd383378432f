"""The dialect's notation. An expression is a string: "" is the empty text, and None is no text at all."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from ...errors import LimitError, SchemaError
from ...limits import LIMITS
from ...schema import charsets
from ...schema.charsets import Ranges
from ..escapes import Escapes

Expression = str | None

_REFERENCE = re.compile(r"\0(\d+)\0")  # Literals and classes escape NUL, so users' text can't forge one.
_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def _character(character: str, special: str) -> str:
    code = ord(character)
    if character in special:
        return "\\" + character
    if character in _NAMED:
        return _NAMED[character]
    if character.isprintable():
        return character
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def text(value: str, escapes: Escapes | None = None) -> str:
    value = escapes.write(value) if escapes else value
    if value.isalnum():
        return f'"{value}"'
    return '"' + "".join(_character(character, '"\\') for character in value) + '"' if value else ""


def characters(ranges: Ranges) -> Expression:
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return text(chr(ranges[0][0]))
    ends = (dict.fromkeys(_character(chr(code), "\\]^-") for code in pair) for pair in charsets.union(ranges))
    return "[" + "".join(map("-".join, ends)) + "]" if ranges else None


def chain(*parts: Expression) -> Expression:
    return None if None in parts else " ".join(part for part in parts if part)


def either(options: Iterable[Expression]) -> Expression:
    live = list(dict.fromkeys(option for option in options if option is not None))
    if "" in live:
        return repeat(either(option for option in live if option), 0, 1)
    return None if not live else live[0] if len(live) == 1 else f"({' | '.join(live)})"


def repeat(item: Expression, least: int, most: int | None) -> Expression:
    if item is None:
        return None if least else ""
    if not item or most == 0 or least == most == 1:
        return "" if most == 0 else item
    if least > 1 << 30:
        return None
    most = None if most is None else min(most, 1 << 30)  # xgrammar counts in 32 bits.
    suffix = {(0, 1): "?", (0, None): "*", (1, None): "+"}.get((least, most))
    suffix = suffix or (f"{{{least}}}" if least == most else f"{{{least},{most or ''}}}")
    return (item if _is_atom(item) else f"({item})") + suffix


_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|\0\d+\0|.', re.DOTALL)


def _is_atom(expression: str) -> bool:
    """Whether it is one literal, class, reference or bracket."""
    depth = 0
    for token in _TOKEN.finditer(expression):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if not depth:
            return token.end() == len(expression)
    return False


class Rules:
    """Named expressions. A rule's body is built after it is first named, so rules can recur."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._rules: list[tuple[str, Callable[[], Expression]]] = []
        self._details: set[int] = set()
        self._spent = 0

    def spend(self, rules: int) -> None:
        self._spent += rules
        if self._spent > LIMITS.printed_rules:
            raise LimitError(f"the grammar would take over {LIMITS.printed_rules} rules of EBNF")

    def name(self, key: Hashable, hint: str, build: Callable[[], Expression], is_detail: bool = False) -> str:
        """A reference to the rule for `key`. Details are printed after all other rules."""
        number = self._numbers.setdefault(key, len(self._rules))
        if number == len(self._rules):
            self.spend(1)
            self._rules.append((hint, build))
            if is_detail:
                self._details.add(number)
        return f"\0{number}\0"

    def render(self) -> str:
        """All rules that the first one needs, one to a line."""
        bodies = {}
        for number, (hint, build) in enumerate(self._rules):  # The list grows as it is read.
            body = build()
            if body is None:
                raise SchemaError(f"{hint!r} can't be printed as EBNF of a reasonable size")
            bodies[number] = body
        bodies = _inline(_merge(bodies))
        order, names, taken = [0], {0: "root"}, Counter(["root"])

        def label(found: re.Match[str]) -> str:
            number = int(found[1])
            if number not in names:
                stem = re.sub(r"[^a-z]+", "_", self._rules[number][0].lower())[:32].strip("_") or "rule"
                taken[stem] += 1  # Stems have no digits, so the names can't collide.
                names[number] = (
                    f"{stem}_{taken[stem]}" if taken[stem] > 1 or stem in ("true", "false") else stem
                )
                order.append(number)
            return names[number]

        lines = {}
        for number in order:
            body = bodies[number] or '""'
            body = body[1:-1] if body[0] == "(" and _is_atom(body) else body
            lines[number] = f"{names[number]} ::= {_REFERENCE.sub(label, body)}\n"
        return "".join(lines[number] for number in sorted(lines, key=self._details.__contains__))


def _merge(bodies: dict[int, str]) -> dict[int, str]:
    """Makes one of the rules that have the same body."""
    for _ in range(8):
        first: dict[str, int] = {}
        same = {str(number): f"\0{first.setdefault(body, number)}\0" for number, body in bodies.items()}
        if len(first) == len(bodies):
            break
        bodies = {number: _renumber(body, same) for body, number in first.items()}
    return bodies


def _renumber(body: str, references: dict[str, str]) -> str:
    return _REFERENCE.sub(lambda found: references[found[1]], body)


def _inline(bodies: dict[int, str]) -> dict[int, str]:
    """Writes out each short rule that is used once, as the last thing in another."""
    uses = Counter(int(number) for body in bodies.values() for number in _REFERENCE.findall(body))
    for number in bodies:
        while (last := re.search(r"\0(\d+)\0\Z", bodies[number])) and uses[other := int(last[1])] == 1:
            if other in (0, number) or len(bodies[number]) + len(bodies[other]) > 160:
                break
            bodies[number] = (bodies[number][: last.start()] + bodies[other]).rstrip()
            bodies[other] = ""
    return bodies
