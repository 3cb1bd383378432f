"""The marks that each reading of a reply has passed, as a tree whose root is what all readings share."""

from __future__ import annotations

from ..grammar.ir import Mark

_MARKS = {int(mark): mark for mark in Mark}


class Trail:
    __slots__ = ("_children", "_children_at", "_top", "mark", "offset", "parent")

    def __init__(self, mark: Mark = Mark.END, offset: int = 0, parent: Trail | None = None) -> None:
        self.mark = mark
        self.offset = offset
        self.parent = parent
        self._children: dict[int, Trail] = {}
        self._children_at = -1
        self._top: Trail | None = None

    def then(self, marks: bytes, offset: int) -> Trail:
        """Readings that pass the same marks at the same place get the same trail."""
        trail = self
        for mark in marks:
            if trail._children_at != offset:
                trail._children, trail._children_at = {}, offset
            trail = trail._children.get(mark) or trail._children.setdefault(
                mark, Trail(_MARKS[mark], offset, trail)
            )
        return trail

    def first_after(self, root: Trail) -> Trail:
        """The child of `root` that this trail goes through. Remembered, so that a long hold stays linear."""
        trail = self
        while trail.parent is not root:
            assert trail.parent is not None
            trail = trail._top if trail._top is not None and trail._top.parent is root else trail.parent
        self._top = trail
        return trail

    def since(self, root: Trail) -> list[Trail]:
        """The path from below `root` down to here."""
        path, trail = [], self
        while trail is not root:
            path.append(trail)
            assert trail.parent is not None
            trail = trail.parent
        return path[::-1]


def shared_path(trails: list[Trail], root: Trail) -> list[Trail]:
    """What all of `trails` have passed since `root`."""
    if root in trails or len({trail.first_after(root) for trail in trails}) > 1:
        return []
    paths = [trail.since(root) for trail in set(trails)]
    return [steps[0] for steps in zip(*paths, strict=False) if len(set(steps)) == 1]
