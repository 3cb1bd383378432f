"""The transformers adapter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from .compiler import Grammar
from .device.table import MaskTable
from .tokens.masks import Mask
from .tokens.matcher import Matcher


class LogitsProcessor(transformers.LogitsProcessor):
    """Holds `model.generate` to a grammar, or to one grammar for each prompt of the batch.

    It works with sampling, beam search and assisted decoding, and can be used for one `generate` after
    another. Give `generate` the same stop tokens, as `eos_token_id=processor.stop_token_ids`.
    """

    def __init__(
        self, grammar: Grammar | Sequence[Grammar], stop_token_ids: Iterable[int] | None = None
    ) -> None:
        grammars = [grammar] if isinstance(grammar, Grammar) else list(grammar)
        stops = None if stop_token_ids is None else list(stop_token_ids)
        self._starts = [grammar.matcher(stops) for grammar in grammars]
        self.stop_token_ids = sorted({token for matcher in self._starts for token in matcher.stop_token_ids})
        self._vocab_size = max(grammar.compiler.vocab_size for grammar in grammars)
        self._table: MaskTable | None = None  # of its own, since `generate` may run on any thread and stream
        self._ids = np.zeros((0, 0), np.int64)  # what the last call saw
        self._prompt_size = 0
        self._rows: list[_Row] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        ids = input_ids.cpu().numpy().copy()
        self._rows = self._follow(ids) or self._begin(ids)
        self._ids = ids
        table = self._table
        if table is None or table.capacity < len(ids) or table.device != scores.device:
            self._table = table = MaskTable.for_rows(len(ids), self._vocab_size, scores.device)
        table.upload([row.mask() for row in self._rows])
        masked = _copy(scores)  # `generate` may report the originals.
        table.apply(masked)
        return masked

    def _begin(self, ids: Any) -> list[_Row]:
        copies, left = divmod(len(ids), len(self._starts))
        if left:
            raise ValueError(
                f"there are {len(self._starts)} grammars for {len(ids)} rows; give one, or one per prompt"
            )
        self._prompt_size = ids.shape[1]
        return [_Row(start.fork()) for start in self._starts for _ in range(copies)]

    def _follow(self, ids: Any) -> list[_Row] | None:
        """Each row is one token on from some earlier row, or from the start of one. If not, the prompt is new."""
        kept = ids.shape[1] - 1
        if len(ids) != len(self._ids) or not self._prompt_size <= kept <= self._ids.shape[1]:
            return None
        before, now = self._ids[:, :kept], ids[:, :kept]
        rows = self._rows
        if not np.array_equal(before, now):  # Beams have moved. Each stays with its own prompt's grammar.
            copies = len(ids) // len(self._starts)
            parents = {(index // copies, row.tobytes()): index for index, row in enumerate(before)}
            found = [parents.get((index // copies, row.tobytes())) for index, row in enumerate(now)]
            if None in found:
                return None
            rows = [self._rows[index].fork() for index in found if index is not None]
        for row, token in zip(rows, ids[:, kept].tolist(), strict=True):
            row.rollback(self._ids.shape[1] - kept)
            row.accept(token)
        return rows


class _Row:
    """A matcher, and how many tokens have come since it ended: padding, or a beam that took a banned token."""

    def __init__(self, matcher: Matcher, overrun: int = 0) -> None:
        self._matcher = matcher
        self._overrun = overrun

    def fork(self) -> _Row:
        return _Row(self._matcher.fork(), self._overrun)

    def accept(self, token: int) -> None:
        if self._overrun or not self._matcher.accept_token(token):
            self._overrun += 1

    def rollback(self, count: int) -> None:
        self._matcher.rollback(max(count - self._overrun, 0))
        self._overrun = max(self._overrun - count, 0)

    def mask(self) -> Mask:
        """A row that has ended still needs a token, and only a stop token can't prolong it."""
        matcher = self._matcher
        if self._overrun or matcher.is_terminated:
            return matcher._table.masker.only(matcher.stop_token_ids)
        return matcher.mask()


def _copy(scores: torch.Tensor) -> torch.Tensor:
    if scores.is_cpu and scores.dtype == torch.float32 and not scores.requires_grad:
        return torch.from_numpy(scores.numpy().copy())  # numpy asks for huge pages, and so faults less.
    return scores.clone()
