"""The workloads of `benchmarks.masks` in every format: beside qwen3, and beside xgrammar's own grammar for it.

python -m benchmarks.formats BFCL_FILE
"""

from __future__ import annotations

import contextlib
import gc
import io
import multiprocessing
from itertools import chain, islice, product
from typing import Any

from tqdm import tqdm
from transformers import AutoTokenizer

from constrained.grammar.format import builtin_formats

from .engines import Engine, Ours, XGrammar
from .masks import measure
from .workloads import MODEL, Job, Tools, add_markers, agent_jobs, arguments, read_bfcl, small_jobs

_BUILT_IN = {
    "deepseek_v3": "deepseek_r1",
    "deepseek_v31": "deepseek_v3_1",
    "deepseek_v32": "deepseek_v3_2",
    "deepseek_v4": "deepseek_v4",
    "gemma4": "gemma_4",
    "glm47": "glm_4_7",
    "harmony": "harmony",
    "kimi_k2": "kimi",
    "kimi_k3": "kimi_k3",
    "llama_json": "llama",
    "minimax_m2": "minimax",
    "minimax_m3": "minimax_m3",
    "qwen3": "qwen_3",
    "qwen3_coder": "qwen_3_coder",
}  # Its "cohere" is a newer layout than ours.
# What it takes for a reply to fit xgrammar's grammar too. That starts after the prompt, or has no preamble.
_EDITS = {
    "kimi_k3": {"<|open|>response<|sep|>": ""},
    "harmony": {
        " <|constrain|>": "<|constrain|>",
        "commentary<|message|>": "analysis<|message|>",
        "<|end_of_text|>": "",
    },
}


def _peers(tokenizer: Any, format: str, job: Job) -> list[Engine]:
    """Each setting that the grammar has. Token markers are offered for a few."""
    peers: list[Engine] = []
    for dynamic, markers in product((False, True), repeat=2) if format in _BUILT_IN else ():
        with contextlib.suppress(ValueError, RuntimeError):
            peer = XGrammar(tokenizer, dynamic, markers, _BUILT_IN[format])
            if peer.run(peer.prepare(job.tools), job.replies[0]):
                peers.append(peer)
    return peers


class _Usual(Ours):
    """qwen3 on the same requests, which takes its turn like a peer."""

    def __init__(self, tokenizer: Any, jobs: list[Job], own: list[Job]) -> None:
        super().__init__(tokenizer, "qwen3")
        self.name = "qwen3"
        self.replies = {
            id(theirs): ours
            for job, twin in zip(jobs, own, strict=True)
            for theirs, ours in zip(job.replies, twin.replies, strict=True)
        }

    def prepare(self, source: Tools) -> Any:
        prepared = super().prepare(source)
        for tool in prepared:  # The process keeps checked tools, and these must be new too.
            tool["function"]["parameters"]["description"] = ""
        return prepared

    def run(self, prepared: Any, tokens: list[int]) -> bool:
        return super().run(prepared, self.replies[id(tokens)])


def _jobs(tokenizer: Any, format: str, options: Any) -> tuple[list[Job], list[Job]]:
    def edited(tokens: list[int]) -> list[int]:
        text = tokenizer.decode(tokens)
        for old, new in _EDITS[format].items():
            text = text.replace(old, new)
        return list(tokenizer.encode(text))

    requests = read_bfcl(options.bfcl, options.seed)
    small = list(islice(small_jobs(requests, tokenizer, format), options.requests + 1))
    agent = list(islice(agent_jobs(requests, tokenizer, options.seed, format), options.requests // 20))
    for job in small + agent if format in _EDITS else ():
        job.replies = (edited(job.replies[0]), edited(job.replies[1]))
    return small, agent


def _run(format: str, options: Any) -> list[str]:
    """A cell of the table for each workload."""
    tokenizer = add_markers(AutoTokenizer.from_pretrained(MODEL), format)
    small, agent = _jobs(tokenizer, format, options)
    usual = _Usual(tokenizer, small + agent, [*chain(*_jobs(tokenizer, "qwen3", options))])
    engines = [
        Ours(tokenizer, format),
        usual,
        *([] if options.alone else _peers(tokenizer, format, small[0])),
    ]
    gc.collect()
    cells = []
    for jobs in small[1:], agent:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            uses, kept = measure(engines, jobs, format)
        for use, times in enumerate(uses):
            ours, base, *peers = map(sum, times.values())
            tokens = sum(len(job.replies[use]) for job in kept)
            ratio = ours / tokens / (base / sum(len(usual.replies[id(job.replies[use])]) for job in kept))
            lead = f"{min(peers) / ours:.1f}" if peers else "-"
            cells.append(f"{1000 * ours / tokens:.2f} ({ratio:.2f}; {lead})")
    return cells


def main() -> None:
    parser = arguments(__doc__, 200)
    parser.add_argument("--formats", nargs="+", default=list(builtin_formats()))
    parser.add_argument("--alone", action="store_true", help="without xgrammar")
    options = parser.parse_args()
    print("µs for each token (times qwen3's; times faster than xgrammar). The targets are 1.5 and 2.")
    print(
        f"{'':14}"
        + "".join(f"{title:>26}" for title in ("few, new", "few, repeat", "agent, new", "agent, repeat"))
    )
    for format in tqdm(options.formats, leave=False, disable=None):
        with multiprocessing.get_context("fork").Pool(1) as pool:  # so that all tools are new to each format
            cells = pool.apply(_run, (format, options))
        tqdm.write(f"{format:14}" + "".join(f"{cell:>26}" for cell in cells))


if __name__ == "__main__":
    main()
