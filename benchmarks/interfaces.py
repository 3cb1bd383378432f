"""Start-up, the CLI, the parser and the transformers processor.

python -m benchmarks.interfaces
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import xgrammar
import xgrammar.contrib.hf
from transformers import AutoTokenizer

import constrained

from .workloads import MODEL, reply_text

_EXAMPLE = Path(__file__).parent.parent / "examples" / "tools.json"
_WRITE = [
    {
        "type": "function",
        "function": {"name": "write", "parameters": {"properties": {"text": {"type": "string"}}}},
    }
]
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
    few = json.loads(_EXAMPLE.read_text())
    many = [{**tool["function"], "name": f"tool_{index}"} for index, tool in enumerate(few * 32)]
    for tools in few, many:
        for format in "granite4", "qwen3_coder":
            command = [str(Path(sys.executable).with_name("constrained")), "compile", "-", "--format", format]
            data = json.dumps(tools).encode()
            seconds = median_seconds(lambda: subprocess.check_output(command, input=data), 7)  # noqa: B023
            print(f"constrained compile, {len(tools)} tools, {format}: {seconds:.2f} s")


def parser(tokenizer: Any, compiler: constrained.Compiler) -> None:
    source = Path(statistics.__file__).read_text(encoding="utf-8") * 30
    for size in 10, 1000, 1_000_000:
        text = source[3000 : 3000 + size]
        replies = {
            "granite4": reply_text([{"name": "write", "arguments": {"text": text}}], _WRITE),
            "glm47": f"<tool_call>write<arg_key>text</arg_key><arg_value>{text}</arg_value></tool_call>",
        }
        for format, reply in replies.items():
            pieces = [compiler.token_bytes(token) for token in tokenizer.encode(reply, verbose=False)]
            spec = constrained.ReplySpec(format, _WRITE)

            def run(spec: constrained.ReplySpec, pieces: list[bytes]) -> None:
                reader = spec.parser()
                for piece in pieces:
                    reader.feed(piece)
                reader.finish()

            streamed, whole = (
                median_seconds(lambda: run(spec, given), 3 if size > 1000 else 51) / len(pieces) * 1e6  # noqa: B023
                for given in (pieces, [reply.encode()])
            )
            print(
                f"Parser, {format}, an argument of {size:,} bytes: {streamed:.2f} µs a token; whole, {whole:.2f}"
            )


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

        for name, make in makers.items():
            seconds = median_seconds(lambda: run(make), 9) / len(tokens)  # noqa: B023
            print(f"LogitsProcessor, {rows} rows, {name}: {seconds * 1e6:.0f} µs a step")


def main() -> None:
    torch.set_num_threads(1)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    compiler = constrained.Compiler(tokenizer)
    start_up()
    command_line()
    parser(tokenizer, compiler)
    processor(tokenizer, compiler)


if __name__ == "__main__":
    main()
