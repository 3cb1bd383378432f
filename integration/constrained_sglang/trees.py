"""Masks for SGLang's draft trees, in which each node names its first child and its next sibling."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from constrained import Mask
from constrained.serving.budget import BudgetMatcher
from constrained.tokens.masks import OPEN
from constrained.tokens.verify import draft_masks

from .grammars import Grammar
from .tables import Masks


def tree_masks(
    original: Any, grammars: Any, children: Any, siblings: Any, tokens: Any, vocab_size: int
) -> Any:
    first = next(filter(None, grammars), None)
    if not isinstance(first, Grammar):
        return original(grammars, children, siblings, tokens, vocab_size)
    arrays = [np.ascontiguousarray(tensor.numpy(), np.int64) for tensor in (children, siblings, tokens)]
    drafts, parents, places = (array.tolist() for array in _in_order(*arrays))
    masks, size = list[Mask](), tokens.shape[1]
    for grammar, draft, above in zip(grammars, drafts, parents, strict=True):
        try:
            matcher = grammar and grammar.matcher
            if type(matcher) is BudgetMatcher:
                matcher = matcher.simplest(size)
            masks += [OPEN] * size if matcher is None else draft_masks(matcher, draft, above)
        except Exception:
            grammar.fail()
            masks += [OPEN] * size
    return Masks(map(masks.__getitem__, places)), first


@njit(
    "Tuple((int64[:, ::1], int64[:, ::1], int64[::1]))(int64[:, ::1], int64[:, ::1], int64[:, ::1])",
    cache=True,
)
def _in_order(children: Any, siblings: Any, tokens: Any) -> Any:
    """Each tree's drafts and their parents, parents first; and each node's row in that order.

    The root is a node and no draft. A node that hangs from nothing becomes an illegal draft.
    """
    count, size = tokens.shape
    drafts, parents = np.full((count, size - 1), -1), np.full((count, size - 1), -1)
    places, queue = np.empty((count, size), np.int64), np.zeros(size, np.int64)
    for tree in range(count):
        places[tree] = (tree + 1) * size - 1
        places[tree, 0] = tree * size
        done, found = 0, 1
        while done < found:
            node = children[tree, queue[done]]
            while 0 < node < size and found < size:
                drafts[tree, found - 1], parents[tree, found - 1] = tokens[tree, node], done - 1
                queue[found], places[tree, node] = node, tree * size + found
                node, found = siblings[tree, node], found + 1
            done += 1
    return drafts, parents, places.ravel()
