"""The slowest steps, on tools and schemas that are new: one mask and one accept, garbage collection included.

python -m benchmarks.tails BFCL_FILE MASKBENCH_FILE
"""

from __future__ import annotations

import gc
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm
from transformers import AutoTokenizer

from . import bare, engines
from .results import record
from .schemas import read_cases
from .workloads import MODEL, agent_jobs, arguments, read_bfcl, small_jobs

_SHARES = {"median": 50, "p99": 99, "p99.9": 99.9, "slowest": 100}


def _steps(engine: Any, source: Any, tokens: list[int]) -> list[int] | None:
    """Nanoseconds of CPU for each, or None if the engine refuses the grammar or the reply."""
    try:
        fill, target, accept = engine.open(engine.prepare(source))
    except (ValueError, RuntimeError):
        return None
    times, now = [], time.thread_time_ns
    for token in tokens:
        start = now()
        fill(*target)
        if not accept(token):
            return None
        times.append(now() - start)
    return times


def compare(title: str, rivals: Sequence[Any], jobs: Iterable[tuple[Any, list[int]]]) -> None:
    columns: dict[str, list[int]] = {engine.name: [] for engine in rivals}
    gc.collect()
    for turn, job in enumerate(tqdm(list(jobs), title, leave=False, disable=None)):
        found = {engine.name: _steps(engine, *job) or [] for engine in engines.in_turn(rivals, turn)}
        for name, times in found.items() if all(found.values()) else ():
            columns[name] += times
    rows = {name: np.percentile(times, list(_SHARES.values())) / 1000 for name, times in columns.items()}
    heading = f"{title}, {len(columns[rivals[0].name]):,} steps"
    print(f"\n{heading:40}" + "".join(f"{share:>10}" for share in _SHARES) + "  (µs)")
    for name, row in rows.items():
        print(f"  {name:38}" + "".join(f"{value:10.1f}" for value in row))
    record("slowest steps", f"{title}, p99.9", {name: row[2] for name, row in rows.items()})


def main() -> None:
    parser = arguments(__doc__, 400)
    parser.add_argument("schemas", type=Path, help="schemas with their tests, as gzipped JSON lines")
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    requests = read_bfcl(options.bfcl, options.seed)
    jobs = [
        *islice(small_jobs(requests, tokenizer), options.requests),
        *agent_jobs(requests, tokenizer, options.seed),
    ]
    cases = read_cases(options.schemas, tokenizer, options.requests, options.seed).values()
    valid = [
        (schema, found[0]) for schema, tests in cases if (found := [t for t, is_valid in tests if is_valid])
    ]
    tool_engines = [
        engines.Ours(tokenizer),
        *(engines.LLGuidance(tokenizer, flexible) for flexible in (True, False)),
    ]
    compare("new tools", tool_engines, ((job.tools, job.replies[0]) for job in jobs))
    compare("new schemas", [bare.Ours(tokenizer), bare.LLGuidance(tokenizer)], valid)


if __name__ == "__main__":
    main()
