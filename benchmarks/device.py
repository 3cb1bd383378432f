"""A whole masking step, from matchers to masked logits, beside xgrammar's fill, upload and kernel.

python -m benchmarks.device

It downloads nothing, and runs on the GPU unless given another --device.
"""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable
from random import Random
from typing import Any

import torch
import xgrammar

import constrained

from . import synthetic
from .engines import Engine, Ours, XGrammar
from .workloads import Job

WIDTH = 151_936
Step = Callable[[list[Any], torch.Tensor], None]


def our_step(device: torch.device) -> Step:
    table = constrained.MaskTable(WIDTH, device)

    def step(matchers: list[Any], logits: torch.Tensor) -> None:
        table.upload([matcher.mask() for matcher in matchers])
        table.apply(logits)

    return step


def their_step(device: torch.device, rows: int, threads: int, backend: Any) -> Step:
    """With no `threads`, a plain loop. The bitmask is pinned, and both copies of it are allocated once."""
    host = torch.empty(
        xgrammar.get_bitmask_shape(rows, WIDTH), dtype=torch.int32, pin_memory=device.type == "cuda"
    )
    there = host if device.type == "cpu" else torch.empty_like(host, device=device)
    batch = xgrammar.BatchGrammarMatcher(max(threads, 1))

    def step(matchers: list[Any], logits: torch.Tensor) -> None:
        if threads:
            batch.batch_fill_next_token_bitmask(matchers, host)
        else:
            for row, matcher in enumerate(matchers):
                matcher.fill_next_token_bitmask(host, row)
        if there is not host:
            there.copy_(host, non_blocking=True)
        xgrammar.apply_token_bitmask_inplace(logits, there, backend=backend)

    return step


def measure(engine: Any, step: Step, jobs: list[Job], logits: torch.Tensor, steps: int) -> float:
    """Median microseconds until the device is done. Each row starts somewhere in a reply, and moves on each step."""
    random, matchers, left = Random(0), list[Any](), list[list[int]]()
    prepared = [engine.prepare(job.tools) for job in jobs]
    for row in range(len(logits)):
        tokens = jobs[row % len(jobs)].replies[0]
        cut = random.randrange(len(tokens))
        matchers.append(engine.start(prepared[row % len(jobs)]))
        left.append(tokens[cut:][::-1])
        for token in tokens[:cut]:
            matchers[-1].accept_token(token)
    wait, times = torch.get_device_module(logits.device).synchronize, []
    for _ in range(steps + 3):
        logits.zero_()
        wait()
        start = time.perf_counter()
        step(matchers, logits)
        wait()
        times.append(time.perf_counter() - start)
        tokens = [some.pop() for some in left]
        if logits[range(len(logits)), tokens].any() or not logits.min() < 0:
            raise SystemExit(f"{engine.name} has masked the wrong logits")
        for row, token in enumerate(tokens):
            matchers[row].accept_token(token)
            if not left[row]:
                matchers[row].reset()
                left[row] = jobs[row % len(jobs)].replies[0][::-1]
    return statistics.median(times[3:]) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", type=torch.device)
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 32, 256, 1024])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument(
        "--backends", nargs="+", default=["auto"], help="xgrammar's kernels; 'cuda' needs nvcc"
    )
    options = parser.parse_args()
    if options.device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("there is no GPU; --device cpu times the same step on the CPU")
    tokenizer = synthetic.tokenizer(WIDTH)
    ours, theirs = Ours(tokenizer), [XGrammar(tokenizer, False, markers) for markers in (False, True)]
    print(torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else options.device)
    for title, text_size in ("short calls", 20), ("prose and long strings", 600):
        jobs = synthetic.jobs(tokenizer, 64, text_size, seed=0)
        for engine in list[Engine](
            [ours, *theirs]
        ):  # The tools are known to each, as in a server that has run a while.
            if not all(engine.run(engine.prepare(job.tools), job.replies[0]) for job in jobs):
                raise SystemExit(f"{engine.name} refuses a reply")
        print(
            f"\n{title:24}{'constrained':>12}{'xgrammar':>10}{'ratio':>8}  (µs a step; xgrammar's best settings)"
        )
        for rows in options.rows:
            logits = torch.empty(rows, WIDTH, dtype=getattr(torch, options.dtype), device=options.device)
            counts = sorted(
                {
                    0,
                    1,
                    *(
                        n
                        for n in (4, torch.get_num_threads() // 2, torch.get_num_threads())
                        if n <= min(rows, os.cpu_count() or 1)
                    ),
                }
            )
            best, settings = min(
                (
                    measure(
                        engine,
                        their_step(options.device, rows, threads, backend),
                        jobs,
                        logits,
                        options.steps,
                    ),
                    f"{engine.name}, {threads} threads, {backend}",
                )
                for engine in theirs
                for threads in counts
                for backend in options.backends
            )
            own = measure(ours, our_step(options.device), jobs, logits, options.steps)
            print(f"{rows:19} rows{own:12.0f}{best:10.0f}{best / own:7.1f}x  ({settings})", flush=True)


if __name__ == "__main__":
    main()
