"""A day's load: many requests from several threads, each with tools of its own, some of them aborted.

python -m benchmarks.soak BFCL_FILE
"""

from __future__ import annotations

import resource
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import blake2b
from pathlib import Path
from random import Random
from typing import Any

from tqdm import tqdm
from transformers import AutoTokenizer

import constrained
from constrained.limits import LIMITS

from .workloads import MODEL, Tools, arguments, read_bfcl, reply_text

_ROUNDS = 10
_SAMPLED = 200  # One request in so many has its masks compared.
_FORMATS = ("granite4", "glm47", "gemma4", "pythonic")


def _request(sources: list[dict[str, Any]], index: int) -> tuple[str, Tools, str]:
    """The tools, and a key of each, have new names. One request in twenty has a new pattern and a new range too."""
    source, key = sources[index % len(sources)], f"ref{index:x}"
    extra: dict[str, Any] = {key: {"enum": [f"v{index}", "other"]}}
    values: dict[str, Any] = {key: f"v{index}"}
    if index % 20 == 0:
        extra |= {"code_": {"type": "string", "pattern": f"^[a-z]+-{index}$"}}
        extra |= {"rank_": {"type": "integer", "minimum": 1, "maximum": 10 + index}}
        values |= {"code_": f"ab-{index}", "rank_": 7}
    tools = []
    for function in (tool["function"] for tool in source["tools"]):
        parameters = function["parameters"] | {
            "properties": function["parameters"].get("properties", {}) | extra
        }
        tools.append({"function": {"name": f"{function['name']}_{index}", "parameters": parameters}})
    calls = [{"name": f"{c['name']}_{index}", "arguments": c["arguments"] | values} for c in source["calls"]]
    format = _FORMATS[index // 20 % len(_FORMATS)]
    return format, tools, reply_text(calls, tools, format)


def _serve(
    compiler: constrained.Compiler, tokenizer: Any, sources: list[dict[str, Any]], index: int
) -> bytes:
    """Masks and parses one reply. Gives a digest of its masks if it is in the sample."""
    format, tools, text = _request(sources, index)
    grammar = compiler.compile(constrained.ReplySpec(format, tools))
    tokens, random = tokenizer.backend_tokenizer.encode(text).ids, Random(index)
    matcher, parser, bitmask, digest = (
        grammar.matcher(),
        grammar.parser(),
        compiler.allocate_bitmask(),
        blake2b(),
    )
    for token in tokens[: random.randrange(len(tokens))] if random.random() < 0.2 else tokens:
        matcher.fill_bitmask(bitmask, 0)
        if index % _SAMPLED == 0:
            digest.update(bitmask.tobytes())
        if not matcher.accept_token(token):  # A few reference calls break their own schema.
            break
        parser.feed(compiler.token_bytes(token))
    return digest.digest()


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


def main() -> None:
    parser = arguments(__doc__, 100_000)
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    sources, compiler = read_bfcl(options.bfcl, options.seed), constrained.Compiler(tokenizer)
    size, base, sample = options.requests // _ROUNDS, _resident(), dict[int, bytes]()
    print(f"{'requests':>10}{'MiB more':>10}{'of it, scans':>14}{'ms of CPU each':>16}")
    with ThreadPoolExecutor(options.threads) as pool:
        for first in tqdm(range(0, size * _ROUNDS, size), leave=False, disable=None):
            start, indexes = time.process_time(), range(first, first + size)
            digests = pool.map(partial(_serve, compiler, tokenizer, sources), indexes)
            sample |= {
                index: digest for index, digest in zip(indexes, digests, strict=True) if index % _SAMPLED == 0
            }
            spent = 1000 * (time.process_time() - start) / size
            scans = compiler.stats()["vocabulary_bytes"] >> 20
            tqdm.write(f"{first + size:10,}{_resident() - base:10}{scans:14}{spent:16.2f}")
    grown, budget = _resident() - base, LIMITS.cache_bytes >> 20
    print(compiler.stats())
    fresh = constrained.Compiler(tokenizer)
    wrong = [index for index, digest in sample.items() if _serve(fresh, tokenizer, sources, index) != digest]
    print(f"{len(sample) - len(wrong)} of {len(sample)} sampled replies have a fresh compiler's masks.")
    if wrong or grown > budget:
        raise SystemExit(f"wrong masks in {wrong[:5]}; {grown} MiB of a budget of {budget}")


if __name__ == "__main__":
    main()
