"""Refuses a format in which the walk could lose track of the capture that it is in."""

from __future__ import annotations

from .links import FREE_TEXT, Links, ids_in, parts_of, split, split_echo
from .syntax import REPEATERS, TYPES, Expression

_VALUES = ("@value", "@again", *REPEATERS)
_INSIDE = {
    "reply": ("@reasoning", "@content", "@unclosed", "@bare", "@call"),
    "@unclosed": ("@call",),
    "@bare": ("@call",),
    "@call": ("@name", "@arguments", "@each", "@match", "@id", "@id end"),
    "@each": ("@key", "@match", *_VALUES),
    "@items": ("@match", *_VALUES),
}
_FIXED = ("text", "ws", "@match")


def check(reply: Expression) -> None:
    _check_nesting(reply, "reply")
    if not any(part.kind == "@call" for part in reply.walk()):
        raise reply.error("the reply has no @call")
    links = Links(reply, deep=True)
    pairs = (parts_of(part.children[0]) for part in reply.walk() if part.kind == "@each")
    bare_keys = {next(part for part in pair if part.kind != "ws") for pair in pairs}
    for atom, follow in list(links.follow.items()):
        kinds = {after.kind for after in follow}
        if atom.kind == "ws" and any(
            after.kind in (*FREE_TEXT, "ws") or (_is_raw(after) and after not in bare_keys)
            for after in follow
        ):
            raise atom.error("ws can't stand right before ws, free text, a key or a raw value")
        if atom.kind in FREE_TEXT and not kinds <= {"text", "end", "@unclosed"}:
            raise atom.error(f"only a quoted marker, or the end of the reply, can follow {atom.kind}")
        if _is_raw(atom) and (kinds != {"text"} or len({after.text for after in follow}) > 1):
            raise atom.error(f"one quoted marker must follow {atom.kind}, to close it")
        if atom.kind in ("@name", "@value") and not kinds <= {"text", "ws"}:
            raise atom.error(f"a quoted marker or ws must follow {atom.kind}, to close it")
        if "@unclosed" in kinds and atom.kind != "@reasoning":
            raise next(a for a in follow if a.kind == "@unclosed").error("@unclosed must follow @reasoning")
        _check_decided(links, atom)


def _is_raw(atom: Expression) -> bool:
    return atom.kind == "@key" or (atom.kind == "@value" and "raw" in atom.options)


def _check_nesting(tree: Expression, within: str) -> None:
    if tree.kind.startswith("@"):
        if tree.kind not in _INSIDE[within]:
            homes = " or ".join(home for home, kinds in _INSIDE.items() if tree.kind in kinds)
            raise tree.error(f"{tree.kind} belongs directly in {homes}")
        within = tree.kind
    if tree.kind == "@call":
        _check_call(tree)
    elif tree.kind in REPEATERS:
        _check_repeater(tree)
    for child in tree.children:
        _check_nesting(child, within)


def _check_call(tree: Expression) -> None:
    body, arguments = tree.children[0], ("@arguments", "@each")
    before, after = split(body, "@name")
    if before and before[0].kind not in ("text", "@id"):
        raise tree.error("@call must begin with a quoted marker, or with @name")
    if _counts(body, ("@name",)) != {1} or not _counts(body, arguments) == _counts(after, arguments) == {1}:
        raise tree.error("@call needs one @name and after it one @arguments or @each")
    if max(_counts(body, ("@id",))) > 1:
        raise tree.error("a call can have one @id at most")
    for inside in ids_in(body):
        kinds = {child.kind for child in inside}
        if "@match" not in kinds or not kinds <= {"text", "@match", "@name"}:
            raise inside[0].error("@id takes a @match, and perhaps texts and @name beside it")


def _check_repeater(tree: Expression) -> None:
    body, *separator = tree.children
    before: list[Expression] = []
    if tree.kind == "@each":
        before, body = split(body, "@key")
        if before and before[0].kind != "text" and [part.kind for part in before] != ["ws"]:
            raise tree.error("@each must begin with a quoted marker, or with @key after any ws")
        body, tail = split_echo(body)
        separator += [tail] if tail else []
    strays = [max(_counts(part, ("@key", *_VALUES))) for part in before + separator]
    if any(strays) or _counts(body, _VALUES) != {1} or _counts(body, ("@key",)) != {0}:
        raise tree.error(f"{tree.kind} needs {'one @key and after it ' * (tree.kind == '@each')}one @value")
    if lacking := [name for name in TYPES if name not in _types(body)]:
        advice = f"as in @value(raw, json); nothing writes the type {lacking[0]}"
        raise tree.error(f"the values here must cover strings and the rest, {advice}")


def _types(tree: Expression) -> set[str]:
    return tree.types if tree.kind in _VALUES else set().union(*map(_types, tree.children))


def _counts(tree: Expression, kinds: tuple[str, ...]) -> set[int]:
    """How often a path through `tree` can meet one of `kinds`, outside other built-ins. 2 means several times."""
    if tree.kind[0] == "@":
        return {int(tree.kind in kinds)}
    found = [_counts(child, kinds) for child in tree.children]
    if tree.kind == "choice":
        return set().union(*found)
    total = {0}
    for counts in found * (2 if tree.kind in "*+" else 1):
        total = {min(a + b, 2) for a in total for b in counts}
    return total | {0} if tree.kind in "?*" else total


def _check_decided(links: Links, start: Expression) -> None:
    """From `start`, the same fixed text must not lead into two different captures."""
    captures: dict[str, list[Expression]] = {}
    todo, seen = [(start, "")], set()
    while todo:
        atom, text = todo.pop()
        for after in links.follow[atom]:
            if after.kind in (*_FIXED, "@bare"):
                if (atom, after) not in seen:
                    seen.add((atom, after))
                    todo.append((after, text + "".join(after.text.split()) + after.pattern))
            elif after.kind not in ("end", "@unclosed"):
                for rival in captures.setdefault(text, []):
                    is_choice = rival.kind in _VALUES and after.kind in _VALUES
                    if rival is not after and (not is_choice or rival.types & after.types):
                        raise after.error(
                            f"ambiguous: the same text also leads to {rival.kind} at {rival.place}"
                        )
                captures[text].append(after)
