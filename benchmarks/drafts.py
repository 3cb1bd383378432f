"""CPU to verify drafts, beside xgrammar and llguidance: 64 chains of 4 tokens, and trees of 32 nodes.

python -m benchmarks.drafts BFCL_FILE
"""

from __future__ import annotations

import gc
import multiprocessing
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import Any

import torch
import xgrammar
from tqdm import tqdm
from transformers import AutoTokenizer

from .engines import XGrammar, in_turn
from .speculation import Round, rounds
from .verifiers import Verifier, all_verifiers
from .workloads import MODEL, Job, agent_jobs, arguments, read_bfcl, small_jobs

_SHAPES = {
    "64 chains of 4": (64, 4),
    "16 trees of 32 nodes": (16, 31),
    "a tree of 32 nodes": (1, 31),
}  # A tree's root is a node too.


def measure(verifiers: list[Verifier], steps: Iterable[Round], slots: int) -> dict[str, tuple[float, float]]:
    """Microseconds for a full batch's step: its masks alone, and with the compiles and accepts."""
    masks, others, requests = Counter[str](), Counter[str](), 0
    matchers = {verifier.name: [None] * slots for verifier in verifiers}
    for number, step in enumerate(tqdm(steps, leave=False, disable=None)):
        live = [slot for slot in range(slots) if step.accepted[slot]]
        drafts, parents, accepted = (
            [lists[slot] for slot in live] for lists in (step.drafts, step.parents, step.accepted)
        )
        requests += len(live)
        for verifier in in_turn(verifiers, number):
            engine, held = verifier.engine, matchers[verifier.name]
            joining = {slot: engine.prepare(tools) for slot, tools in step.joining.items()}
            inputs = verifier.inputs(drafts, parents)
            start = time.process_time_ns()
            for slot, prepared in joining.items():
                held[slot] = engine.start(prepared)
            batch = [held[slot] for slot in live]
            started = time.process_time_ns()
            verifier.verify(batch, inputs)
            verified = time.process_time_ns()
            if not verifier.accept(batch, accepted):
                raise SystemExit(f"{verifier.name} refuses a reference reply")
            others[verifier.name] += time.process_time_ns() - verified + started - start
            masks[verifier.name] += verified - started
    scale = slots / requests / 1000
    return {v.name: (masks[v.name] * scale, (masks[v.name] + others[v.name]) * scale) for v in verifiers}


def _jobs(workload: str, slots: int, options: Any, tokenizer: Any) -> list[Job]:
    requests = read_bfcl(options.bfcl, options.seed)
    if (
        workload == "agent"
    ):  # There are 12 sets of tools, so a batch has each several times, with other replies.
        jobs = (
            job
            for seed in range(slots)
            for job in agent_jobs(requests, tokenizer, 1000 * options.seed + seed)
        )
        return list(islice(jobs, max(slots, 6)))
    judge = XGrammar(tokenizer, dynamic=True)  # A few reference calls break their schema.
    valid = (
        job for job in small_jobs(requests, tokenizer) if judge.run(judge.prepare(job.tools), job.replies[0])
    )
    return list(islice(valid, options.requests if slots > 1 else options.requests // 3))


def _run(workload: str, shape: str, options: Any) -> None:
    torch.set_num_threads(1)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    slots, size = _SHAPES[shape]
    jobs = _jobs(workload, slots, options, tokenizer)
    bitmask = xgrammar.allocate_token_bitmask(slots * (size + 1), len(tokenizer))
    verifiers = all_verifiers(tokenizer, bitmask, chains=size == 4)
    for use, title in enumerate(("new", "repeat")):
        steps = list(rounds(jobs, use, slots, size, options.seed))
        gc.collect()
        times = measure(verifiers, steps, slots)
        print(f"\n{f'{shape}, {workload}, {title}':52}{'masks':>10}{'in all':>10}  (µs a step)")
        for name, (masks, total) in times.items():
            print(f"  {name:50}{masks:10.0f}{total:10.0f}")
        ratios = [min(peers) / ours for ours, *peers in zip(*times.values(), strict=True)]
        print(f"  {'the best peer over ours':50}{ratios[0]:9.1f}x{ratios[1]:9.1f}x", flush=True)


def main() -> None:
    options = arguments(__doc__, 400).parse_args()
    # Each has a process to itself, so that its new tools are new to every cache.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for workload in "a few tools", "agent":
            for shape in _SHAPES:
                pool.submit(_run, workload, shape, options).result()


if __name__ == "__main__":
    main()
