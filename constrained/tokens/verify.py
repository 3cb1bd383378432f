"""Draft verification for a whole batch: chains and trees, read off the steps with no change to a matcher."""

from __future__ import annotations

import operator
import struct
from collections.abc import Sequence
from typing import Any, Protocol

from .kernels import SKIP_CODE, fill_rows
from .masks import OPEN, Mask
from .matcher import Matcher
from .rows import as_array

_UNREACHED = Mask(None, SKIP_CODE)
_int32 = struct.Struct("<i").pack


class MatcherLike(Protocol):
    """What it takes to stand in for a Matcher here, as a thinking budget or another engine's grammar does."""

    @property
    def is_terminated(self) -> bool: ...

    def mask(self) -> Mask: ...

    def accept_token(self, token_id: int) -> bool: ...

    def rollback(self, count: int = 1) -> None: ...


class Verdict:
    """`masks` has the rows of each request in turn: one for where its matcher is, then one after each draft.

    No token is ever taken from the row after an illegal draft, so nothing is written or applied there. The
    row after a stop token allows everything, so that its softmax is defined.
    """

    __slots__ = ("_sizes", "masks")

    def __init__(self, masks: list[Mask], sizes: list[int]) -> None:
        self.masks = masks
        self._sizes = sizes

    @property
    def legal(self) -> list[list[bool]]:
        """For each draft token of each request, whether it and all that lead to it are allowed."""
        flags, legal, end = [mask is not _UNREACHED for mask in self.masks], [], 0
        for size in self._sizes:
            legal.append(flags[end + 1 : (end := end + 1 + size)])
        return legal

    def fill_bitmask(self, bitmask: Any, row: int = 0) -> None:
        """Writes the masks into the rows of `bitmask`, from `row` on."""
        array = as_array(bitmask)
        if not 0 <= row <= len(array) - len(self.masks):
            raise ValueError(
                f"a bitmask of {len(array)} rows has no room for {len(self.masks)} from row {row}"
            )
        fill_rows(array[row:] if row else array, b"".join([mask.code for mask in self.masks]))


def verify_drafts(matchers: Sequence[MatcherLike | None], drafts: Any = None, parents: Any = None) -> Verdict:
    """`drafts` has a list of tokens for each matcher. A matcher of None is a request without a grammar.

    The tokens are a chain, unless `parents` gives for each the index of the earlier one that it follows,
    or -1 for none. Arrays and tensors do for lists.
    """
    if drafts is None and parents is None:
        return Verdict([mask_now(matcher) for matcher in matchers], [0] * len(matchers))
    drafts = _listed(drafts)
    parents = [None] * len(drafts) if parents is None else _listed(parents)
    if not len(matchers) == len(drafts) == len(parents):
        raise ValueError(
            f"each of the {len(matchers)} matchers needs one list of drafts, and one of parents if any has"
        )
    masks: list[Mask] = []
    for matcher, tokens, above in zip(matchers, drafts, parents, strict=True):
        if type(tokens) is not list:
            tokens = _listed(tokens)
        above = range(-1, len(tokens) - 1) if above is None else _tree(_listed(above), len(tokens))
        masks += draft_masks(matcher, tokens, above)
    return Verdict(masks, list(map(len, drafts)))


def mask_now(matcher: MatcherLike | None) -> Mask:
    """A request's row without drafts."""
    if type(matcher) is not Matcher:
        return OPEN if matcher is None or matcher.is_terminated else matcher.mask()
    if (step := matcher._step) is matcher._table.finished:
        return OPEN
    return step.mask or matcher._table.find_mask(step)


def _listed(values: Any) -> Any:
    return values if type(values) is list or not hasattr(values, "tolist") else values.tolist()


def _tree(parents: Sequence[int], size: int) -> Sequence[int]:
    if len(parents) != size:
        raise ValueError(f"a tree of {size} draft tokens has {len(parents)} parents")
    if size and (min(parents) < -1 or any(map(operator.ge, parents, range(size)))):
        index = next(index for index, parent in enumerate(parents) if not -1 <= parent < index)
        raise ValueError(
            f"the parent of draft token {index} is {parents[index]}: neither an earlier one nor -1"
        )
    return parents


def draft_masks(matcher: MatcherLike | None, tokens: Sequence[int], parents: Sequence[int]) -> list[Mask]:
    """A request's rows, for parents that are known to be in order."""
    if type(matcher) is not Matcher:
        return _free_masks(tokens, parents) if matcher is None else _tried_masks(matcher, tokens, parents)
    # This follows edges as `Matcher.accept_token` does. A call for each token would double its time.
    table, root = matcher._table, matcher._step
    finished, size = table.finished, len(table.masker.texts)
    masks = [_UNREACHED] * (len(tokens) + 1)
    steps: list[Any] = [None] * len(masks)  # after each token that can be followed; the root's is last, at -1
    masks[0], steps[-1] = mask_now(matcher), None if root is finished else root
    refused = 0
    for index, parent in enumerate(parents):
        step = steps[parent]
        if step is None or not 0 <= (token := tokens[index]) < size:
            continue
        if token == step.token and (target := step.target):
            pass
        elif step.stays and step.stays[token]:
            target = step
        elif not (target := step.edges and step.edges.get(token)):
            mask = step.mask  # Drafts are often wrong, and this refuses them sooner than a walk.
            is_allowed = mask.base[token >> 3] >> (token & 7) & 1 or (
                mask.has_extras and mask.code.count(_int32(token))
            )
            if not (is_allowed and (target := table.advance(step, operator.index(token)))):
                refused += 1
                continue
        if target is finished:
            masks[index + 1] = OPEN
        else:
            masks[index + 1], steps[index] = target.mask or table.find_mask(target), target
    table.masker.counters.refused_drafts += refused
    return masks


def _tried_masks(matcher: MatcherLike, tokens: Sequence[int], parents: Sequence[int]) -> list[Mask]:
    """Depth first, by accepting and rolling back."""
    masks = [mask_now(matcher), *[_UNREACHED] * len(tokens)]
    below: list[list[int]] = [[] for _ in masks]
    for index, parent in enumerate(parents):
        below[parent + 1].append(index)
    path, todo = list[int](), [] if matcher.is_terminated else below[0]
    try:
        while todo:
            index = todo.pop()
            if not masks[parents[index] + 1].allows(tokens[index]):
                continue
            while path and path[-1] != parents[index]:
                path.pop()
                matcher.rollback()
            if matcher.accept_token(tokens[index]):
                path.append(index)
                masks[index + 1] = mask_now(matcher)
                todo += [] if matcher.is_terminated else below[index + 1]
    finally:
        matcher.rollback(len(path))
    return masks


def _free_masks(tokens: Sequence[int], parents: Sequence[int]) -> list[Mask]:
    masks = [OPEN]
    for token, parent in zip(tokens, parents, strict=True):
        masks.append(_UNREACHED if token < 0 else masks[parent + 1])
    return masks
