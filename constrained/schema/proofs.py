"""Finds the shapes that have no finite value, so that the masks never lead into one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from . import scalars
from .shapes import Array, Node, Object, Shape


def children(shape: Shape) -> Iterable[Node]:
    if type(shape) is Object:
        return [*shape.properties.values(), *shape.others.values()]
    return [*shape.prefix, shape.items, *(shape.quota or ())[:2]] if type(shape) is Array else ()


def needed(shape: Shape) -> list[Node]:
    """Nodes without which `shape` has no value."""
    if type(shape) is Object:
        return [node for name, node in shape.properties.items() if name in shape.required]
    if type(shape) is not Array:
        return []
    if shape.quota and shape.quota.least:
        return [*shape.prefix, shape.quota.special]
    return [*shape.prefix, shape.items][: shape.least]


def writable(shape: Object, has_value: Callable[[Node], object]) -> set[str]:
    """The declared names that can be written, with all that they bring with them."""
    names = {name for name, node in shape.properties.items() if has_value(node)}
    return names - {name for name, others in (shape.implies or {}).items() if not others <= names}


def has_enough(shape: Shape, has_value: Callable[[Node], object]) -> bool:
    """Whether its counts can be met, given that what it needs has a value."""
    if isinstance(shape, Array):
        if shape.is_unique:
            return len(scalars.distinct_texts(shape.items)) >= shape.least
        if not shape.quota:
            return True
        special, ordinary, least, most = shape.quota
        room = (shape.least if most is None else most) if has_value(special) else 0
        is_filled = has_value(ordinary) or len(shape.prefix) + room >= shape.least
        return bool(is_filled) and (shape.most is None or len(shape.prefix) + least <= shape.most)
    if not isinstance(shape, Object) or not (shape.least or shape.needs_other or shape.most is not None):
        return True
    has_other = shape.open_keys(has_value) is not None
    is_full = shape.most is not None and len(shape.required) + shape.needs_other > shape.most
    return (
        not is_full
        and has_other >= shape.needs_other
        and len(writable(shape, has_value)) + has_other >= shape.least
    )


def remove_empty(nodes: list[Node]) -> Node | None:
    """Removes each shape that has no finite value. If the first node is left empty, returns the cause.

    A node that is not among `nodes` must be settled already.
    """
    unproven = set(nodes)

    def has_value(node: Node) -> bool:
        return node not in unproven and bool(node.shapes)

    def awaited(shape: Shape) -> Iterable[Node] | None:
        """Nodes of which one at least must be proven before `shape` can be, or None if it is."""
        for node in needed(shape):
            if node in unproven or not node.shapes:
                return [node]
        return None if has_enough(shape, has_value) else children(shape)

    waiting, todo = (
        defaultdict[Node, list[tuple[Node, Shape]]](list),
        [(node, shape) for node in nodes for shape in node.shapes],
    )
    while todo:  # Children mostly come after their parents, and so are tried first.
        node, shape = item = todo.pop()
        if node in unproven:
            if (others := awaited(shape)) is None:
                unproven.remove(node)
                todo += waiting.pop(node, {})
            for other in others or ():
                if item not in waiting[other][-1:]:
                    waiting[other].append(item)
    cause, blamed = nodes[0], set()
    while cause in unproven and cause not in blamed and cause.shapes:
        blamed.add(cause)
        cause = next((node for node in needed(cause.shapes[0]) if node in unproven), cause)
    kept = [
        [s for s in node.shapes if type(s) not in (Array, Object) or awaited(s) is None] for node in nodes
    ]
    for node, shapes in zip(nodes, kept, strict=True):
        node.shapes[:] = shapes
    return cause if cause in unproven else None
