"""The speculative algorithm `constrained`. To SGLang it is NGRAM, with another worker."""

from __future__ import annotations

from typing import Any

from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo


class Algorithm(CustomSpecAlgo):
    def is_ngram(self) -> bool:
        return True

    def has_draft_kv(self) -> bool:
        return False

    def handle_server_args(self, server_args: Any) -> None:
        SpeculativeAlgorithm.NGRAM.handle_server_args(server_args)


def worker_class(server_args: Any) -> type:
    from .drafter import Drafter

    return Drafter
