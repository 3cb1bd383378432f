"""Each engine's ways to fill the masks for a batch of drafts, on one thread, into one bitmask.

`inputs` puts the drafts in the form that the engine takes, and is not timed.
"""

from __future__ import annotations

from typing import Any

import llguidance
import torch
import xgrammar

import constrained

from .engines import LLGuidance, Ours, XGrammar
from .speculation import links

Drafts = list[list[int]]


class Verifier:
    def __init__(self, engine: Any, bitmask: torch.Tensor, way: str = "") -> None:
        self.engine = engine
        self.name = engine.name + way
        self._tensor, self._array = bitmask, bitmask.numpy()

    def inputs(self, drafts: Drafts, parents: Drafts) -> Any:
        return drafts

    def verify(self, matchers: list[Any], inputs: Any) -> None:
        raise NotImplementedError

    def accept(self, matchers: list[Any], tokens: Drafts) -> bool:
        return all(m.accept_token(token) for m, some in zip(matchers, tokens, strict=True) for token in some)


class OurVerifier(Verifier):
    def inputs(self, drafts: Drafts, parents: Drafts) -> Any:
        return drafts, None if _is_chain(parents) else parents

    def verify(self, matchers: list[Any], inputs: Any) -> None:
        constrained.verify_drafts(matchers, *inputs).fill_bitmask(self._array)


class XGrammarBatch(Verifier):
    """Chains only: a position at a time, for the requests whose drafts are still legal."""

    _batch = xgrammar.BatchGrammarMatcher(max_threads=1)

    def verify(self, matchers: list[Any], inputs: Any) -> None:
        size, batch = len(inputs[0]), self._batch
        live, depths = list(range(len(matchers))), [0] * len(matchers)
        for place in range(size + 1):
            rows = [index * (size + 1) + place for index in live]
            batch.batch_fill_next_token_bitmask([matchers[index] for index in live], self._tensor, rows)
            if place < size:
                # The mask refuses a token sooner than the matcher does, and prints no warning.
                live = [
                    i
                    for i, row in zip(live, rows, strict=True)
                    if _allows(self._array, row, inputs[i][place])
                ]
                batch.batch_accept_token([matchers[i] for i in live], [inputs[i][place] for i in live])
                for index in live:
                    depths[index] += 1
                live = [index for index in live if inputs[index][place] != self.engine.stop]
        batch.batch_rollback(matchers, depths)


class XGrammarTree(Verifier):
    def inputs(self, drafts: Drafts, parents: Drafts) -> Any:
        trees = []
        for index, (tokens, above) in enumerate(zip(drafts, parents, strict=True)):
            size = len(tokens) + 1
            child, sibling = links(above)
            rows = self._tensor[index * size : (index + 1) * size]
            trees.append((*map(torch.tensor, (child, sibling, [0, *tokens])), rows))
        return trees

    def verify(self, matchers: list[Any], inputs: Any) -> None:
        for matcher, tree in zip(matchers, inputs, strict=True):
            matcher.traverse_draft_tree(*tree)


class LLGuidanceTree(Verifier):
    """It has no call for trees, so this is a walk in Python."""

    def inputs(self, drafts: Drafts, parents: Drafts) -> Any:
        children: list[list[tuple[int, int]]] = []  # by row, each as its row and its token
        for tokens, above in zip(drafts, parents, strict=True):
            root = len(children)
            children += [[] for _ in range(len(tokens) + 1)]
            for row, (token, parent) in enumerate(zip(tokens, above, strict=True), root + 1):
                children[root + 1 + parent].append((row, token))
        return children

    def verify(self, matchers: list[Any], inputs: Any) -> None:
        array, stop = self._array, self.engine.stop
        address, size = array.ctypes.data, array.strides[0]

        def visit(matcher: Any, row: int) -> None:
            matcher.unsafe_compute_mask_ptr(address + row * size, size)
            for child, token in inputs[row]:
                if token != stop and _allows(array, row, token):
                    matcher.consume_token(token)
                    visit(matcher, child)
                    matcher.rollback(1)

        for index, matcher in enumerate(matchers):
            visit(matcher, index * len(inputs) // len(matchers))

    def accept(self, matchers: list[Any], tokens: Drafts) -> bool:
        return all(map(llguidance.LLMatcher.consume_tokens, matchers, tokens))


class LLGuidanceBatch(LLGuidanceTree):
    """Chains only."""

    _executor = llguidance.LLExecutor(num_threads=1)

    def inputs(self, drafts: Drafts, parents: Drafts) -> Any:
        return drafts

    def verify(self, matchers: list[Any], inputs: Any) -> None:
        array, size = self._array, len(inputs[0]) + 1
        work = [(matcher, index * size, inputs[index]) for index, matcher in enumerate(matchers)]
        self._executor.unsafe_compute_mask_ptr_with_draft_token(
            work, array.ctypes.data, array.strides[0], len(array)
        )


def _allows(bitmask: Any, row: int, token: int) -> bool:
    return bool(bitmask.item(row, token >> 5) >> (token & 31) & 1)


def _is_chain(parents: Drafts) -> bool:
    return all(above == list(range(-1, len(above) - 1)) for above in parents)


def all_verifiers(tokenizer: Any, bitmask: torch.Tensor, chains: bool) -> list[Verifier]:
    verifiers: list[Verifier] = [OurVerifier(Ours(tokenizer), bitmask)]
    for way, theirs, llguidances in [
        (", tree", XGrammarTree, LLGuidanceTree),
        (", batch", XGrammarBatch, LLGuidanceBatch),
    ][: 1 + chains]:
        for dynamic in False, True:
            verifiers += [
                theirs(XGrammar(tokenizer, dynamic, markers), bitmask, way) for markers in (False, True)
            ]
        verifiers += [
            llguidances(LLGuidance(tokenizer, flexible), bitmask, way) for flexible in (True, False)
        ]
    return verifiers
