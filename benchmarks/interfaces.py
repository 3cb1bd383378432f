"""Start-up, the CLI and the transformers processor.

python -m benchmarks.interfaces
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import xgrammar
import xgrammar.contrib.hf
from transformers import AutoTokenizer

import constrained

from .results import record
from .workloads import MODEL, reply_text

_EXAMPLE = Path(__file__).parent.parent / "examples" / "tools.json"
_PEER = """
import json, sys, xgrammar
tag = xgrammar.get_model_structural_tag(sys.argv[1], json.load(sys.stdin), reasoning=False)
print(xgrammar.Grammar.from_structural_tag(tag))
"""
_START = f"""
import time, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({MODEL!r})
start = time.perf_counter()
import constrained
constrained.Compiler(tokenizer)
print(time.perf_counter() - start)
"""


def median_seconds(run: Callable[[], object], times: int) -> float:
    durations = []
    for _ in range(times):
        start = time.perf_counter()
        run()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def start_up() -> None:
    times = [float(subprocess.check_output([sys.executable, "-c", _START])) for _ in range(3)]
    print(f"Importing constrained and numba, and making a Compiler: {statistics.median(times):.2f} s")


def command_line() -> None:
    """xgrammar has no command, so a script prints its grammar. Most of that is the import of torch."""
    few = json.loads(_EXAMPLE.read_text())
    many = [tool | {"function": tool["function"] | {"name": f"tool_{n}"}} for n, tool in enumerate(few * 32)]
    commands = {
        "constrained": [
            str(Path(sys.executable).with_name("constrained")),
            "compile",
            "-",
            "--format",
            "qwen3",
        ],
        "xgrammar": [sys.executable, "-c", _PEER, "qwen_3"],
    }
    for tools in few, many:
        data = json.dumps(tools).encode()
        times = {
            name: median_seconds(partial(subprocess.check_output, command, input=data), 3)
            for name, command in commands.items()
        }
        print(f"Printing the grammar of {len(tools)} tools:", *(f"{n} {t:.2f} s" for n, t in times.items()))
        record("CLI", f"compile, {len(tools)} tools", times)


def processor(tokenizer: Any, compiler: constrained.Compiler) -> None:
    tools = json.loads(_EXAMPLE.read_text())
    reply = "Let me look that up for you.\n" + reply_text(
        [{"name": "get_weather", "arguments": {"city": "Oslo"}}], tools
    )
    theirs = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer), max_threads=1)
    tag = xgrammar.get_model_structural_tag("qwen_3", tools, reasoning=False).model_dump_json()
    makers: dict[str, Callable[[], Any]] = {
        "constrained": lambda: constrained.LogitsProcessor(compiler.compile_tools(tools)),
        "xgrammar": lambda: xgrammar.contrib.hf.LogitsProcessor(theirs.compile_structural_tag(tag)),
    }
    tokens = tokenizer.encode(reply)
    for rows in 1, 32:
        ids, scores = torch.tensor([[0] * 500 + tokens] * rows), torch.zeros(rows, len(tokenizer))

        def run(make: Callable[[], Any], ids: torch.Tensor = ids, scores: torch.Tensor = scores) -> None:
            process = make()
            for size in range(500, ids.shape[1]):
                process(ids[:, :size], scores)

        times = {name: median_seconds(partial(run, make), 9) / len(tokens) for name, make in makers.items()}
        print(
            f"LogitsProcessor, a batch of {rows}:",
            *(f"{n} {t * 1e6:.0f} µs a step" for n, t in times.items()),
        )
        record("transformers", f"a batch of {rows}", times)


def main() -> None:
    torch.set_num_threads(1)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    compiler = constrained.Compiler(tokenizer)
    start_up()
    command_line()
    processor(tokenizer, compiler)


if __name__ == "__main__":
    main()
