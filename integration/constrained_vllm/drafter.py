"""The grammar as vLLM's drafter. It runs in the worker, with matchers of its own."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from vllm.distributed import get_tp_group
from vllm.v1.structured_output.request import get_structured_output_key
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from constrained import Matcher

from .backend import compile_grammar
from .config import host
from .seams import is_routed_to_us


@dataclass
class _Slot:
    """One request. `seen` counts its tokens that the host has, and `waiting` is those that the matcher hasn't."""

    matcher: Future[Matcher]
    seen: int
    waiting: list[int] = field(default_factory=list)

    def propose(self, count: int) -> list[int]:
        if not self.matcher.done():
            return []
        matcher = self.matcher.result()
        if not all(map(matcher.accept_token, self.waiting)):
            raise LookupError("the reply has ended")
        self.waiting.clear()
        return matcher.propose(count)


class Drafter(BaseSpeculator):
    """Only the first rank drafts: whether a grammar is ready depends on timing, and all ranks must agree."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self.speculative_config = vllm_config.speculative_config
        self._count: int = self.speculative_config.num_speculative_tokens
        self._device = device
        self._states = req_states
        self._host = host(vllm_config)
        self._slots: dict[int, _Slot] = {}
        self._compiles = ThreadPoolExecutor(1)  # A large schema must not hold up the model.

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        pass

    def capture(self) -> None:
        pass

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        self._slots.pop(req_index, None)
        params, prompt = new_req_data.sampling_params, new_req_data.prompt_token_ids
        if params and prompt and is_routed_to_us(params.structured_outputs) and get_tp_group().is_first_rank:
            tokens = new_req_data.prefill_token_ids  # with the reply so far, after a preemption
            matcher = self._compiles.submit(self._matcher, params, prompt)
            self._slots[req_index] = _Slot(matcher, len(tokens), list(tokens[len(prompt) :]))

    def _matcher(self, params: Any, prompt: list[int]) -> Matcher:
        grammar, _ = compile_grammar(self._host, *get_structured_output_key(params.structured_outputs))
        return grammar.matcher(params.all_stop_token_ids or None, prompt)

    def on_requests_finished(self, finished_req_ids: set[str]) -> None:
        for request_id in finished_req_ids:
            self._slots.pop(self._states.req_id_to_index.get(request_id), None)

    @torch.inference_mode()
    def propose(self, input_batch: Any, *args: Any, dummy_run: bool = False, **kwargs: Any) -> torch.Tensor:
        size, count = input_batch.num_reqs, self._count
        drafts = [[]] * size if dummy_run or not self._slots else self._drafts(input_batch.idx_mapping[:size])
        padded = [self._host.padded(draft, count) for draft in drafts]
        tokens = torch.tensor(padded, dtype=torch.int64, device=self._device).view(size, count)
        return tokens if dummy_run else get_tp_group().broadcast(tokens)

    def _drafts(self, indexes: torch.Tensor) -> list[list[int]]:
        """One read from the device gives each request's index, its length and its newest tokens."""
        history, indexes, width = self._states.all_token_ids.gpu, indexes.long()[:, None], self._count + 1
        lengths = self._states.total_len.gpu[indexes].long()
        places = (lengths + torch.arange(-width, 0, device=indexes.device)).clamp(min=0)
        drafts: list[list[int]] = []
        for index, length, *newest in torch.cat(
            [indexes, lengths, history[indexes, places].long()], 1
        ).tolist():
            drafts.append([])
            if (slot := self._slots.get(index)) is None:
                continue
            gained = length - slot.seen
            slot.waiting += (
                newest[width - gained :] if gained <= width else history[index, slot.seen : length].tolist()
            )
            slot.seen = max(length, slot.seen)
            try:
                drafts[-1] = slot.propose(self._count)
            except Exception:  # It goes on without drafts. The scheduler's grammar reports what is wrong.
                del self._slots[index]
        return drafts

    def shutdown(self) -> None:
        self._compiles.shutdown(wait=False, cancel_futures=True)
        super().shutdown()
