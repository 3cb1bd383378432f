"""A step of 256 constrained requests through vLLM's own StructuredOutputManager, beside its two backends.

make bench-vllm BFCL=file
"""

from __future__ import annotations

import gc
import time
from collections import Counter
from itertools import count, islice
from typing import Any

import constrained_vllm
import vllm
from transformers import AutoTokenizer
from vllm.config import StructuredOutputsConfig
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from constrained.serving.payload import Payload

from .engines import LLGuidance, XGrammar, in_turn
from .results import record_steps
from .speculation import Round, rounds, server_jobs
from .workloads import MODEL, Job, Tools, arguments

_SLOTS = 256
_names = map(str, count())


class Backend:
    """The peers get the grammars of the other benchmarks, in the form that vLLM takes."""

    def __init__(self, backend: str, drafts: int, peer: Any = None) -> None:
        self.name = peer.name if peer else backend
        self._peer = peer
        speculative = {"method": "ngram", "num_speculative_tokens": drafts} if drafts else None
        self._config = vllm.EngineArgs(
            MODEL,
            max_model_len=4096,
            max_num_seqs=_SLOTS,
            enforce_eager=True,
            structured_outputs_config=StructuredOutputsConfig(backend=backend),
            speculative_config=speculative,
        ).create_engine_config()
        self.manager = StructuredOutputManager(self._config)
        self.slots: list[Any] = [None] * _SLOTS

    def request(self, tools: Tools) -> Any:
        """As the front end hands it to the engine."""
        config, tokenizer = self._config, self.manager.tokenizer
        if isinstance(self._peer, XGrammar):
            constraint = {"structural_tag": self._peer.prepare(tools)}
        else:
            constraint = {"grammar": self._peer.prepare(tools) if self._peer else Payload(tools).encode()}
        params = vllm.SamplingParams(structured_outputs=StructuredOutputsParams(**constraint))
        params.verify(
            config.model_config, config.speculative_config, config.structured_outputs_config, tokenizer
        )
        params.update_from_generation_config({}, tokenizer.eos_token_id)
        return Request(next(_names), [1], params, None)

    def run(self, step: Round) -> tuple[int, int]:
        """CPU nanoseconds on all threads: for the compiles, and for the masks and the accepts."""
        manager, joining = self.manager, {slot: self.request(tools) for slot, tools in step.joining.items()}
        start = time.process_time_ns()
        for slot, request in joining.items():
            manager.grammar_init(request)
            self.slots[slot] = request
        for request in joining.values():
            request.structured_output_request._grammar.result()
        compiles = time.process_time_ns() - start
        requests = {request.request_id: request for request in self.slots}
        ids, drafts = list(requests), dict(zip(requests, step.drafts, strict=True))
        start = time.process_time_ns()
        manager.grammar_bitmask(requests, ids, drafts)
        if not all(map(manager.accept_tokens, self.slots, step.accepted)):
            raise SystemExit(f"{self.name} refuses a reference reply")
        return compiles, time.process_time_ns() - start


def measure(title: str, jobs: list[Job], drafts: int, tokenizer: Any, options: Any) -> None:
    peers = [("xgrammar", XGrammar(tokenizer, dynamic=False))]  # vLLM refuses its token markers.
    peers += [("guidance", LLGuidance(tokenizer, flexible)) for flexible in (True, False)]  # type: ignore[misc]
    backends = [Backend("constrained", drafts), *(Backend(name, drafts, peer) for name, peer in peers)]
    for use, kind in enumerate(("new", "repeat")):
        full = (step for step in rounds(jobs, use, _SLOTS, drafts, options.seed) if all(step.accepted))
        steps, compiles, times = list(islice(full, options.steps)), Counter[str](), Counter[str]()
        gc.collect()
        for number, step in enumerate(steps):
            for backend in in_turn(backends, number):
                spent = backend.run(step)
                compiles[backend.name] += spent[0]
                times[backend.name] += spent[1]
        print(
            f"\n{f'{title}, {drafts} drafts, {kind}, {len(steps)} steps':48}{'step':>10}{'in all':>10}  (ms)"
        )
        rows = [[times[b.name], times[b.name] + compiles[b.name]] for b in backends]
        for backend, row in zip(backends, rows, strict=True):
            print(f"  {backend.name:46}" + "".join(f"{value / len(steps) / 1e6:10.2f}" for value in row))
        if not drafts:
            alone = {backend.name: times[backend.name] for backend in backends}
            record_steps("vLLM", title, kind, alone, {name: alone[name] + compiles[name] for name in alone})
        ratios = [min(theirs) / ours for ours, *theirs in zip(*rows, strict=True)]
        print(f"  {'the best peer over ours':46}" + "".join(f"{ratio:9.1f}x" for ratio in ratios), flush=True)
    for backend in backends:
        backend.manager.clear_backend()


def main() -> None:
    parser = arguments(__doc__, 400)
    parser.add_argument("--steps", type=int, default=60, help="the most for one workload")
    options = parser.parse_args()
    constrained_vllm.register()
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    for drafts in 0, 3:
        for title, jobs in server_jobs(options, tokenizer, _SLOTS, str(drafts)).items():
            measure(title, jobs, drafts, tokenizer, options)


if __name__ == "__main__":
    main()
