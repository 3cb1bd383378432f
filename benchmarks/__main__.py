"""Times every interface beside its peers, and draws the README's chart.

`make bench` runs this, once it has made the servers' environments. Each part prints its own tables.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tqdm import tqdm

from .chart import draw
from .results import VARIABLE

_ROOT = Path(__file__).parent.parent


def _python(server: str | None) -> list[str]:
    if server is None:
        return [sys.executable]
    script = f'set -a && . tests/{server}/rig/environment && exec .venv-{server}/bin/python "$@"'
    return ["sh", "-c", script, "sh"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("bfcl", type=Path, help="BFCL requests as gzipped JSON lines")
    parser.add_argument("schemas", type=Path, help="MaskBench schemas as gzipped JSON lines")
    parser.add_argument("--seed", default="0", help="picks the requests and the schemas")
    parser.add_argument("--chart", type=Path, default=_ROOT / "docs" / "speed.svg")
    options = parser.parse_args()
    bfcl, schemas = (
        [str(path.resolve()), "--seed", options.seed] for path in (options.bfcl, options.schemas)
    )
    parts: list[tuple[str | None, str, list[str]]] = [
        (None, "masks", bfcl),
        (
            None,
            "schemas",
            [*schemas, "--schemas", "150", "--engines", "llguidance", "glrmask", "glrmask, token trie"],
        ),
        (None, "tails", [bfcl[0], *schemas]),
        (None, "interfaces", []),
        ("vllm", "parsers", []),
        ("vllm", "vllm_manager", [*bfcl, "--steps", "20"]),
        ("sglang", "sglang_masks", [*bfcl, "--steps", "30"]),
    ]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.jsonl")
        for server, module, arguments in (progress := tqdm(parts, unit="part")):
            progress.set_description(module)
            command = [*_python(server), "-m", f"benchmarks.{module}", *arguments]
            environment = os.environ | {VARIABLE: str(results), "VLLM_LOGGING_LEVEL": "ERROR"}
            done = subprocess.run(command, cwd=_ROOT, env=environment, capture_output=True, text=True)
            tqdm.write(done.stdout)
            if done.returncode:
                raise SystemExit(f"{done.stderr[-3000:]}\nbenchmarks.{module} failed")
        draw(list(map(json.loads, results.read_text(encoding="utf-8").splitlines())), options.chart)
    print(f"The chart is in {options.chart}")


if __name__ == "__main__":
    main()
