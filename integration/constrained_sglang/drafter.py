"""The grammar as SGLang's drafter. It runs on every rank, and a guess depends only on its request."""

from __future__ import annotations

from typing import Any

import numpy as np
from sglang.srt.speculative.ngram_worker import NGRAMWorker

from .grammars import OurGrammar


class Drafter(NGRAMWorker):
    """A request with no grammar, or with no guess, keeps its tree of n-grams."""

    def _prepare_draft_tokens(self, batch: Any) -> tuple[Any, Any]:
        tokens, ancestors = super()._prepare_draft_tokens(batch)
        size = self.draft_token_num  # The first is the reply's last token.
        rows, trees = tokens.reshape(-1, size), ancestors.reshape(-1, size, size)
        chain = np.tri(size, dtype=trees.dtype)
        for index, request in enumerate(batch.reqs):
            if type(request.grammar) is OurGrammar and (draft := request.grammar.propose(size - 1)):
                rows[index, 1:], trees[index] = draft, chain
        return rows.ravel(), trees.ravel()
