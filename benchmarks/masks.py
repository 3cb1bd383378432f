"""Grammar CPU per request, beside xgrammar and llguidance: compile, every mask and every accept.

python -m benchmarks.masks BFCL_FILE
"""

from __future__ import annotations

import gc
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, product
from typing import Any

from tqdm import tqdm
from transformers import AutoTokenizer

from .engines import Engine, all_engines, in_turn
from .results import record
from .workloads import MODEL, Job, agent_jobs, arguments, read_bfcl, small_jobs

_BLOCK = 16  # New tool sets are run this many at a time, and then repeated.


def _turns(engines: list[Engine], count: int, turn: int) -> Iterator[tuple[int, int, Engine]]:
    """The use, the job and the engine of each run. An engine takes `turn` jobs in a row."""
    for start in range(0, count, _BLOCK):
        block = range(start, min(start + _BLOCK, count))
        for use, first in product((0, 1), range(0, len(block), turn)):
            for engine in in_turn(engines, block[first]):
                yield from ((use, index, engine) for index in block[first : first + turn])


def measure(
    engines: list[Engine], jobs: list[Job], title: str, turn: int = 1
) -> tuple[list[dict[str, list[float]]], list[Job]]:
    """Milliseconds for each engine and job, new and then repeated; and the jobs, less any that an engine refuses."""
    times: dict[tuple[int, int, str], float] = {}
    refused = defaultdict(set)
    for use, index, engine in tqdm(list(_turns(engines, len(jobs), turn)), title):
        prepared = engine.prepare(jobs[index].tools)
        start = time.process_time()
        try:
            accepted = engine.run(prepared, jobs[index].replies[use])
        except RuntimeError:  # xgrammar can't compile some schemas in some formats.
            accepted = False
        times[use, index, engine.name] = (time.process_time() - start) * 1000
        if not accepted:
            refused[engine.name].add(index)
    kept = sorted(set(range(len(jobs))).difference(*refused.values()))
    tools = statistics.mean(len(jobs[index].tools) for index in kept)
    tokens = statistics.mean(len(jobs[index].replies[0]) for index in kept)
    print(f"\n{title}: {len(kept)} requests, with {tools:.1f} tools and {tokens:.0f} tokens on average")
    for name, indexes in refused.items():
        print(f"  left out: {len(indexes)} whose reference reply {name} refuses")
    uses = [{e.name: [times[use, index, e.name] for index in kept] for e in engines} for use in (0, 1)]
    return uses, [jobs[index] for index in kept]


def report(times: dict[str, list[float]], title: str, target: float) -> None:
    print(f"\n  {title:36}{'mean':>10}{'median':>10}{'slowest':>10}  (ms)")
    for name, values in times.items():
        print(
            f"  {name:36}{statistics.mean(values):10.3f}{statistics.median(values):10.3f}{max(values):10.2f}"
        )
    ours, *peers = (statistics.mean(values) for values in times.values())
    print(f"  {min(peers) / ours:.1f}x faster than the best peer; the target is {target}x")


def main() -> None:
    parser = arguments(__doc__, 400)
    parser.add_argument(
        "--turn",
        type=int,
        choices=range(1, _BLOCK + 1),
        default=1,
        metavar="N",
        help="requests that an engine takes in a row",
    )
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    requests = read_bfcl(options.bfcl, options.seed)
    small = list(islice(small_jobs(requests, tokenizer), options.requests))
    agent = list(islice(agent_jobs(requests, tokenizer, options.seed), options.requests))
    for title, jobs, targets in ("a few tools", small, (3, 6)), ("agent", agent, (4, 12)):
        engines = all_engines(tokenizer)
        gc.collect()  # what start-up left. The collector stays on, and is timed with whoever sets it off.
        results, _ = measure(engines, jobs, title, options.turn)
        for times, use, target in zip(results, ("new", "repeat"), targets, strict=True):
            report(times, use, target)
            record("library", f"{title}, {use}", {name: sum(values) for name, values in times.items()})


if __name__ == "__main__":
    main()
