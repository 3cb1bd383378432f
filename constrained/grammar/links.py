"""Which atom of a format may follow which, and the checks that a format file must pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .syntax import Expression

START = Expression("start", "")
END = Expression("end", "")
FREE_TEXT = ("@reasoning", "@content")


class Links:
    """Glushkov's construction. Atoms are texts, `ws` and built-ins. `@call` is one atom unless `deep`."""

    def __init__(self, tree: Expression, deep: bool = False) -> None:
        self._deep = deep
        self.follow: dict[Expression, list[Expression]] = defaultdict(list)
        self._join(self._link(tree, [START]), END)

    def _join(self, lasts: list[Expression], atom: Expression) -> None:
        for last in lasts:
            if atom not in self.follow[last]:
                self.follow[last].append(atom)

    def _link(self, tree: Expression, lasts: list[Expression]) -> list[Expression]:
        """Puts `tree` after `lasts`, and returns the atoms that can then be last."""
        if tree.kind == "chain" or (tree.kind == "@call" and self._deep):
            for child in tree.children:
                lasts = self._link(child, lasts)
            return lasts
        if tree.kind == "choice":
            return list(dict.fromkeys(atom for child in tree.children for atom in self._link(child, lasts)))
        if tree.kind in ("?", "*", "+", "@each"):
            item, *separator = tree.children
            entry = Expression("entry", "")  # stands in for whatever comes before the item
            ends = self._link(item, [entry])
            if entry in ends and tree.kind != "?":
                raise tree.error("what repeats must not be able to match nothing")
            again = [] if tree.kind == "?" else self._link(separator[0], ends) if separator else ends
            for first in self.follow.pop(entry, []):
                self._join(lasts + again, first)
            return [atom for atom in ends if atom is not entry] + ([] if tree.kind == "+" else lasts)
        self._join(lasts, tree)
        if tree.kind == "@unclosed":
            self._join(self._link(tree.children[0], [tree]), END)
            return []
        return [tree]

    def texts_after(self, atom: Expression) -> list[Expression]:
        """The texts that can come next, whitespace aside."""
        return [after for after in self._past_blanks(atom) if after.kind == "text"]

    def _past_blanks(self, atom: Expression) -> Iterator[Expression]:
        for after in self.follow[atom]:
            if after.kind == "ws" and after is not atom:
                yield from self._past_blanks(after)
            else:
                yield after


def check(reply: Expression) -> None:
    """Refuses a format in which the walk could lose track of the capture that it is in."""
    _check_nesting(reply, "reply")
    if not any(part.kind == "@call" for part in reply.walk()):
        raise reply.error("the reply has no @call")
    links = Links(reply, deep=True)
    for atom, follow in list(links.follow.items()):
        kinds = {after.kind for after in follow}
        if atom.kind == "ws" and not kinds.isdisjoint((*FREE_TEXT, "ws", "@value", "@key")):
            raise atom.error("ws can't stand right before ws, free text, a key or a value")
        if atom.kind in FREE_TEXT and not kinds <= {"text", "end", "@unclosed"}:
            raise atom.error(f"only a quoted marker, or the end of the reply, can follow {atom.kind}")
        if atom.kind in ("@key", "@value") and (
            kinds != {"text"} or len({after.text for after in follow}) > 1
        ):
            raise atom.error(f"one quoted marker must follow {atom.kind}, to close it")
        if atom.kind == "@name" and not kinds <= {"text", "ws"}:
            raise atom.error("a quoted marker or ws must follow @name, to close it")
        if "@unclosed" in kinds and atom.kind != "@reasoning":
            raise next(a for a in follow if a.kind == "@unclosed").error("@unclosed must follow @reasoning")
        _check_decided(links, atom)


_INSIDE = {
    "reply": ("@reasoning", "@content", "@unclosed", "@call"),
    "@unclosed": ("@call",),
    "@call": ("@name", "@arguments", "@each"),
    "@each": ("@key", "@value"),
}


def _check_nesting(tree: Expression, within: str) -> None:
    if tree.kind.startswith("@"):
        if tree.kind not in _INSIDE[within]:
            homes = " or ".join(home for home, kinds in _INSIDE.items() if tree.kind in kinds)
            raise tree.error(f"{tree.kind} belongs directly in {homes}")
        within = tree.kind
    if tree.kind in ("@call", "@each"):
        first, second = ("@name", ("@arguments", "@each")) if tree.kind == "@call" else ("@key", ("@value",))
        before, after = split(tree.children[0], first)
        if not before or before[0].kind != "text":
            raise tree.error(f"{tree.kind} must begin with a quoted marker")
        stray = any(max(_counts(part, (first, *second))) for part in before + tree.children[1:])
        if stray or _counts(after, second) != {1} or _counts(after, (first,)) != {0}:
            raise tree.error(f"{tree.kind} needs one {first} and after it one {' or '.join(second)}")
        styles = {style for part in after.walk() if part.kind == "@value" for style in part.options}
        if tree.kind == "@each" and not styles >= {"raw", "json"}:
            raise tree.error("the values here must cover strings and the rest, as in @value(raw, json)")
    for child in tree.children:
        _check_nesting(child, within)


def split(body: Expression, kind: str) -> tuple[list[Expression], Expression]:
    """The parts of a chain up to and including the built-in `kind`, and the chain after it."""
    parts = body.children if body.kind == "chain" else [body]
    index = next((index for index, part in enumerate(parts) if part.kind == kind), None)
    if index is None:
        raise body.error(f"{kind} must stand here, outside any choice or repeat")
    return parts[:index], Expression("chain", body.place, parts[index + 1 :])


def _counts(tree: Expression, kinds: tuple[str, ...]) -> set[int]:
    """How often a path through `tree` can meet one of `kinds`. 2 means several times."""
    if tree.kind in kinds:
        return {1}
    found = [_counts(child, kinds) for child in tree.children]
    if tree.kind == "choice":
        return set().union(*found)
    total = {0}
    for counts in found * (2 if tree.kind in "*+" else 1):
        total = {min(a + b, 2) for a in total for b in counts}
    return total | {0} if tree.kind in "?*" else total


def _check_decided(links: Links, start: Expression) -> None:
    """From `start`, the same fixed text must not lead into two different captures."""
    captures: dict[str, Expression] = {}
    todo, seen = [(start, "")], set()
    while todo:
        atom, text = todo.pop()
        for after in links.follow[atom]:
            if after.kind in ("text", "ws"):
                if (atom, after) not in seen:
                    seen.add((atom, after))
                    todo.append((after, text + "".join(after.text.split())))
            elif after.kind not in ("end", "@unclosed"):
                rival = captures.setdefault(text, after)
                both = {rival.kind, after.kind}
                if rival is not after and (
                    both != {"@value"} or rival.options & after.options & {"raw", "json"}
                ):
                    raise after.error(f"ambiguous: the same text also leads to {rival.kind} at {rival.place}")
