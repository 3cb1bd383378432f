"""Which atom of a format may follow which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .syntax import REPEATERS, Expression

START = Expression("start", "")
END = Expression("end", "")
FREE_TEXT = ("@reasoning", "@content")
_MOST_LEADS = 200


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
        if tree.kind in ("@id", "@id end"):
            return lasts
        if tree.kind == "chain" or (tree.kind == "@call" and self._deep):
            for child in tree.children:
                lasts = self._link(child, lasts)
            return lasts
        if tree.kind == "choice":
            return list(dict.fromkeys(atom for child in tree.children for atom in self._link(child, lasts)))
        if tree.kind in ("?", "*", "+", *REPEATERS):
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
        return self._link(tree.children[0], [tree]) if tree.kind == "@bare" else [tree]

    def texts_after(self, atom: Expression) -> list[Expression]:
        """The texts that can come next, whitespace aside."""
        return [after for after in self.past_blanks(atom) if after.kind == "text"]

    def past_blanks(self, atom: Expression) -> Iterator[Expression]:
        for after in self.follow[atom]:
            if after.kind == "ws" and after is not atom:
                yield from self.past_blanks(after)
            else:
                yield after

    def leads(self, bare: Expression) -> list[list[Expression]]:
        """Each way from `bare` to a tool's name, with that name at its end. The links must be deep."""
        ways, found = [[atom] for atom in self.follow[bare]], []
        for way in ways:
            if way[-1].kind == "@name":
                found.append(way)
            elif way[-1].kind in ("text", "ws") and way[-1] not in way[:-1] and len(ways) < _MOST_LEADS:
                ways += [[*way, atom] for atom in self.follow[way[-1]]]
            else:
                raise bare.error("only a few texts and ws, none repeated, can stand between @bare and @name")
        return found


def split(body: Expression, kind: str) -> tuple[list[Expression], Expression]:
    """The parts of a chain before the built-in `kind`, and the chain after it."""
    parts = parts_of(body)
    index = next((index for index, part in enumerate(parts) if part.kind == kind), None)
    if index is None:
        raise body.error(f"{kind} must stand here, outside any choice or repeat")
    return parts[:index], Expression("chain", body.place, parts[index + 1 :])


def ids_in(tree: Expression) -> list[list[Expression]]:
    """The parts of each `@id`."""
    chains = [part for part in tree.walk() if part.kind == "chain" and _has(part, "@id")]
    return [split(split(chain, "@id")[1], "@id end")[0] for chain in chains]


def split_echo(after_key: Expression) -> tuple[Expression, Expression | None]:
    """What follows a `@key`: the value, and what comes after the key again, if a closing tag repeats it."""
    if not _has(after_key, "@key"):
        return after_key, None
    value, tail = split(after_key, "@key")
    return Expression("chain", after_key.place, value), tail


def _has(chain: Expression, kind: str) -> bool:
    return any(part.kind == kind for part in chain.children)


def parts_of(body: Expression) -> list[Expression]:
    return body.children if body.kind == "chain" else [body]
