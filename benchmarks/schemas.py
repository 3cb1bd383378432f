"""Real JSON Schemas, beside xgrammar and llguidance: how many each engine gets right, and at what cost.

python -m benchmarks.schemas MASKBENCH_FILE
"""

from __future__ import annotations

import argparse
import gc
import gzip
import json
import multiprocessing
import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import AutoTokenizer

from .bare import Bare, all_engines
from .engines import in_turn
from .results import record
from .workloads import MODEL

_OUTCOMES = ("passes", "refused", "blocks valid", "admits invalid", "crashes or hangs")
_PATIENCE = 20  # seconds for one schema
_GAP = 16  # requests between a schema's first use and its second
Case = tuple[Any, list[tuple[list[int], bool]]]  # a schema, and its instances as tokens


def read_cases(path: Path, tokenizer: Any, count: int | None, seed: int) -> dict[str, Case]:
    def tokens(value: Any) -> list[int]:
        text = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
        return [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]

    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    random.Random(seed).shuffle(rows)
    return {
        row["id"]: (row["schema"], [(tokens(t["data"]), t["valid"]) for t in row["tests"]])
        for row in rows[:count]
    }


def _judge(engine: Bare, case: Case) -> tuple[str, float]:
    """With the seconds that the compile and the slowest instance took."""
    schema, tests = case
    start = time.process_time()
    try:
        engine.open(prepared := engine.prepare(schema))
    except (ValueError, RuntimeError):
        return "refused", time.process_time() - start
    compiling, slowest, wrong = time.process_time() - start, 0.0, set()
    for tokens, is_valid in tests:
        start = time.process_time()
        if engine.admits(prepared, tokens) != is_valid:
            wrong.add("blocks valid" if is_valid else "admits invalid")
        slowest = max(slowest, time.process_time() - start)
    return min(wrong, default="passes"), compiling + slowest


def outcomes(engine: Bare, cases: list[Case]) -> Iterator[tuple[str, float]]:
    """In a forked process, which is replaced if it dies or hangs. This one's caches stay empty."""
    context, done = multiprocessing.get_context("fork"), 0

    def work(pipe: Any) -> None:
        for case in cases[done:]:
            pipe.send(_judge(engine, case))

    while done < len(cases):
        ours, theirs = context.Pipe()
        (process := context.Process(target=work, args=(theirs,))).start()
        theirs.close()
        try:
            while done < len(cases) and ours.poll(_PATIENCE):
                yield ours.recv()
                done += 1
        except EOFError:
            pass
        finally:
            process.kill()
            process.join()
        if done < len(cases):
            yield _OUTCOMES[-1], _PATIENCE
            done += 1


def coverage(engines: list[Bare], cases: dict[str, Case], is_verbose: bool) -> tuple[set[str], bool]:
    """The schemas that every engine passes, and whether ours was sound."""
    common, is_sound = set(cases), True
    print(f"{f'{len(cases)} schemas':20}" + "".join(f"{title:>18}" for title in (*_OUTCOMES, "over 2 s")))
    for engine in engines:
        found = list(
            tqdm(outcomes(engine, list(cases.values())), total=len(cases), leave=False, disable=None)
        )
        counts, slow = Counter(outcome for outcome, _ in found), sum(seconds > 2 for _, seconds in found)
        cells = [
            f"{counts['passes'] / len(cases):.1%}",
            *(counts[outcome] for outcome in _OUTCOMES[1:]),
            slow,
        ]
        print(f"{engine.name:20}" + "".join(f"{cell:>18}" for cell in cells), flush=True)
        for name, (outcome, seconds) in zip(cases, found, strict=True):
            if outcome != "passes":
                common.discard(name)
            if is_verbose and engine is engines[0] and (outcome != "passes" or seconds > 0.5):
                print(f"  {name}: {outcome}, {seconds:.2f} s")
        is_sound &= engine is not engines[0] or not any(counts[outcome] for outcome in _OUTCOMES[3:])
    return common, is_sound


def speed(engines: list[Bare], cases: list[Case]) -> None:
    """The compile, every mask and every accept of one valid instance. The engines take turns."""
    jobs = [
        (schema, valid[0]) for schema, tests in cases if (valid := [t for t, is_valid in tests if is_valid])
    ]
    times = {use: {engine.name: list[float]() for engine in engines} for use in ("new", "repeat")}
    gc.collect()
    for start in tqdm(range(0, len(jobs), _GAP), leave=False, disable=None):
        for use in times:
            for turn, (schema, tokens) in enumerate(jobs[start : start + _GAP]):
                for engine in in_turn(engines, start + turn):
                    prepared = engine.prepare(schema)
                    begun = time.process_time()
                    engine.run(prepared, tokens)
                    times[use][engine.name].append(1000 * (time.process_time() - begun))
    for use, columns in times.items():
        print(f"\n{f'{len(jobs)} that all pass, {use}':32}{'mean':>10}{'median':>10}{'p99':>10}  (ms)")
        rows = [
            [sum(c) / len(c), sorted(c)[len(c) // 2], sorted(c)[len(c) * 99 // 100]] for c in columns.values()
        ]
        for name, row in zip(columns, rows, strict=True):
            print(f"  {name:30}" + "".join(f"{value:10.2f}" for value in row))
        record("library", f"bare schemas, {use}", {name: sum(times) for name, times in columns.items()})
        if len(rows) > 1:
            ratios = [min(theirs) / ours for ours, *theirs in zip(*rows, strict=True)]
            print(f"  {'the best peer over ours':30}" + "".join(f"{ratio:9.1f}x" for ratio in ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="schemas with their tests, as gzipped JSON lines")
    parser.add_argument("--schemas", type=int, help="how many, picked at random (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engines", nargs="*", help="the peers, by name (default: all)")
    parser.add_argument(
        "--verbose", action="store_true", help="name the schemas that ours fails or is slow on"
    )
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    cases = read_cases(options.file, tokenizer, options.schemas, options.seed)
    ours, *peers = all_engines(tokenizer)
    engines = [ours, *(peer for peer in peers if options.engines is None or peer.name in options.engines)]
    gc.freeze()  # The data set is no server's garbage.
    common, is_sound = coverage(engines, cases, options.verbose)
    speed(engines, [case for name, case in cases.items() if name in common])
    if not is_sound:
        raise SystemExit("constrained admitted an invalid instance, crashed or hung")


if __name__ == "__main__":
    main()
