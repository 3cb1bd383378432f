"""The cost of streaming a reply, beside vLLM's own parser for the family. It runs in vLLM's environment.

Both sides are vLLM Parsers, and give its DeltaMessages.
"""

from __future__ import annotations

import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from constrained_vllm import NAME
from constrained_vllm.parser import ConstrainedParser
from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager

from constrained.serving.host import Host
from constrained.serving.plan import Plan

from .results import record
from .workloads import MODEL, add_markers, reply_text

_STOCK = {
    "granite4": "granite4",
    "qwen3": "hermes",
    "qwen3_coder": "qwen3_coder",
    "glm47": "glm47",
    "deepseek_v32": "deepseek_v32",
    "kimi_k2": "kimi_k2",
    "gemma4": "gemma4",
    "pythonic": "pythonic",
}
# Of the argument. vLLM's parsers skip the last, as some take quadratic time.
_SIZES = (30, 1000, 10_000, 1_000_000)
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}, "text": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": "write", "parameters": _PARAMETERS}}]


def _microseconds(make: Any, request: Any, pieces: list[tuple[str, list[int]]]) -> float:
    """For each token, in the median of some runs."""
    times: list[float] = []
    while sum(times) < 0.3 and len(times) < 51:
        parser, start, sent = make(), time.process_time(), 0
        for index, (text, ids) in enumerate(pieces, 1):
            delta = parser.parse_delta(text, ids, request, [], finished=index == len(pieces))
            sent += bool(delta and delta.tool_calls)
        times.append(time.process_time() - start)
        if not sent:
            raise SystemExit(f"{type(parser).__name__} found no call")
    return statistics.median(times) / len(pieces) * 1e6


def main() -> None:
    source = Path(statistics.__file__).read_text(encoding="utf-8").encode("ascii", "ignore").decode() * 30
    print(f"{'µs a token, ours / vLLM':26}" + "".join(f"{f'{size:,} bytes':>20}" for size in _SIZES))
    for format, name in _STOCK.items():
        tokenizer: Any = add_markers(AutoTokenizer.from_pretrained(MODEL), format)
        host = Host(tokenizer, format, len(tokenizer))
        request, own = (ChatCompletionRequest(messages=[], tools=_TOOLS, stream=True) for _ in range(2))
        fields: Any = {"prefill": None, "budget": None, "stops": None, "has_stop_strings": False}
        own.__pydantic_private__[NAME] = Plan(host, "", tools=_TOOLS, **fields)
        stock = ParserManager.get_parser(tool_parser_name=name, enable_auto_tools=True)
        cells = []
        for size in _SIZES:
            call = {"name": "write", "arguments": {"path": "a.py", "text": source[3000 : 3000 + size]}}
            ids = tokenizer.encode(reply_text([call], _TOOLS, format), verbose=False)
            pieces = [
                (text, [id])
                for id, text in zip(ids, tokenizer.batch_decode([[id] for id in ids]), strict=True)
            ]
            pieces.append(("", [tokenizer.eos_token_id]))
            times = {NAME: _microseconds(partial(ConstrainedParser, tokenizer), own, pieces)}
            if size < _SIZES[-1]:
                options = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
                times["vLLM's"] = _microseconds(
                    partial(stock, tokenizer, request.tools, **options), request, pieces
                )
            if format in ("granite4", "qwen3", "glm47") and size == 1000:
                record("parser", f"{format}, an argument of {size:,} bytes", times)
            cells.append(" / ".join(f"{value:.1f}" for value in times.values()))
        print(f"{format:26}" + "".join(f"{cell:>20}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
