"""Hands a benchmark's comparisons to `python -m benchmarks`, which may have started it in another environment."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

VARIABLE = "CONSTRAINED_BENCHMARK_RESULTS"


def record(interface: str, workload: str, times: Mapping[str, float]) -> None:
    """`times` has ours first, and then the peers'."""
    (_, ours), *peers = times.items()
    if peers and (path := os.environ.get(VARIABLE)):
        peer, best = min(peers, key=lambda pair: pair[1])
        row = {"interface": interface, "workload": workload, "peer": peer.split(",")[0], "ratio": best / ours}
        with open(path, "a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)


def record_steps(
    server: str, workload: str, use: str, alone: Mapping[str, float], in_all: Mapping[str, float]
) -> None:
    """For new tools both count: we make masks in the step, and xgrammar makes them as it compiles."""
    record(server, f"{workload}, {use}, a step", alone)
    if use == "new":
        record(server, f"{workload}, new, with compiles", in_all)
