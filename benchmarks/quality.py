"""Whether a constraint makes Granite's calls better or worse: ours, beside none and beside xgrammar's.

python -m benchmarks.quality BFCL_FILE --results FILE

Replies are added to the file as they finish, and a second run goes on from there. It fails if a finished
call of ours is not valid, or if ours is right significantly less often than another way.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xgrammar
from tqdm import tqdm
from transformers import AutoTokenizer

import constrained

from .judge import is_valid, judge, mcnemar, schemas_of
from .lockstep import Task, Way, decode, load
from .workloads import MODEL, Tools, arguments, read_bfcl

Request = dict[str, Any]
Replies = dict[str, dict[str, Any]]  # `text` and `is_cut`, by label

_OURS = "constrained"
_WAYS = ("unconstrained", "xgrammar", "xgrammar, any order", _OURS)
_TEMPERATURES = (0, 1)
_TURNS = ("several calls", "nested", "enum") * 3 + ("plain",)
_SIGNIFICANCE = 0.05


def _label(way: str, temperature: float) -> str:
    return f"{way} at {temperature}"


def kind_of(request: Request) -> str:
    """The first kind that the reference calls fit. Nested is an object or an array as an argument."""
    if len(request["calls"]) > 1:
        return "several calls"
    [call] = request["calls"]
    if any(isinstance(value, dict | list) for value in call["arguments"].values()):
        return "nested"
    known = schemas_of(request)[call["name"]].get("properties", {})
    return "enum" if any("enum" in known.get(key, {}) for key in call["arguments"]) else "plain"


def choose(requests: list[Request], count: int) -> list[Request]:
    """The kinds take turns, so a longer run begins with a shorter one. An invalid reference can't be matched."""
    usable = [r for r in requests if all(is_valid(call, schemas_of(r)) for call in r["calls"])]
    pools = {kind: iter([r for r in usable if kind_of(r) == kind]) for kind in set(_TURNS)}
    turns, chosen = cycle(_TURNS), list[Request]()
    while len(chosen) < min(count, len(usable)):
        if request := next(pools[next(turns)], None):
            chosen.append(request)
    return chosen


class Results:
    """JSON lines: the settings, and then each request's replies. They are judged when read, not here."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self._path = path
        header = json.dumps(settings, sort_keys=True).encode() + b"\n"
        if not path.exists() or not path.stat().st_size:
            path.write_bytes(header)
        data = path.read_bytes()
        if not data.startswith(header):
            raise SystemExit(f"{path} was not made with these settings: {header.decode().strip()}")
        *lines, torn = data[len(header) :].split(b"\n")
        if torn:  # A run was killed as it wrote.
            with path.open("r+b") as file:
                file.truncate(len(data) - len(torn))
        self.replies: dict[str, Replies] = {line["id"]: line["replies"] for line in map(json.loads, lines)}

    def add(self, id: str, replies: Replies) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"id": id, "replies": replies}) + "\n")
        self.replies[id] = replies


def _tasks(requests: list[Request], tokenizer: Any, width: int, seed: int) -> Iterator[Task]:
    ours = constrained.Compiler(tokenizer, vocab_size=width)
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=width)
    theirs = xgrammar.GrammarCompiler(info, max_threads=1, enable_dynamic_compilation=True)
    bitmask = xgrammar.allocate_token_bitmask(1, width)

    def allowed(fill: Callable[[Any, int], object]) -> Any:
        fill(bitmask, 0)
        return bitmask[0].numpy()

    def start(way: str, temperature: float, tools: Tools) -> Way:
        if way == "unconstrained":
            return Way(temperature)
        if way == _OURS:
            matcher = ours.compile_tools(tools).matcher()
            return Way(temperature, partial(allowed, matcher.fill_bitmask), matcher.accept_token)
        # Neither order is plainly its best: in any order it lets the model be, but checks less.
        tag = xgrammar.get_model_structural_tag(
            "qwen_3", [*tools], reasoning=False, exclude_special_tokens=False, any_order=way != "xgrammar"
        )
        peer = xgrammar.GrammarMatcher(theirs.compile_structural_tag(tag))
        return Way(temperature, partial(allowed, peer.fill_next_token_bitmask), peer.accept_token)

    for request in requests:
        prompt = tokenizer.apply_chat_template(
            request["messages"], tools=request["tools"], add_generation_prompt=True, return_dict=False
        )
        ways = {_label(way, t): start(way, t, request["tools"]) for t in _TEMPERATURES for way in _WAYS}
        yield Task(
            request["id"], prompt, ways, np.random.default_rng([seed, zlib.crc32(request["id"].encode())])
        )


def _generate(requests: list[Request], results: Results, options: Any) -> None:
    torch.set_num_threads(options.threads)
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    model, stop = load(MODEL, options.dtype), tokenizer.eos_token_id

    def reply(tokens: list[int]) -> dict[str, Any]:
        is_cut = tokens[-1] != stop
        return {"text": tokenizer.decode(tokens if is_cut else tokens[:-1]), "is_cut": is_cut}

    tasks = _tasks(requests, tokenizer, model.config.vocab_size, options.seed)
    finished = decode(model, tasks, stop, options.max_tokens, options.batch)
    for task in tqdm(finished, total=len(requests), smoothing=0, disable=None):
        results.add(task.id, {label: reply(way.tokens) for label, way in task.ways.items()})


def report(requests: list[Request], replies: dict[str, Replies]) -> list[str]:
    """Prints the table, and gives the ways in which ours falls short."""
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(map(kind_of, requests)).items())
    print(f"{len(requests)} requests ({kinds}), {sum(len(r['calls']) for r in requests)} reference calls")
    columns = ("calls", "well-formed", "valid", "matching", "cut", "right", "only ours", "only this", "p")
    print(f"{'':26}" + "".join(f"{column:>12}" for column in columns))
    failures = []
    for temperature in _TEMPERATURES:
        ours = [judge(r, **replies[r["id"]][_label(_OURS, temperature)]) for r in requests]
        if any(verdict.valid < verdict.finished for verdict in ours):
            failures.append(f"a call of ours is not valid at temperature {temperature}")
        for way in _WAYS:
            label = _label(way, temperature)
            verdicts = [judge(r, **replies[r["id"]][label]) for r in requests]
            cells: list[object] = [
                sum(verdict.finished for verdict in verdicts),
                sum(verdict.well_formed for verdict in verdicts),
                sum(verdict.valid for verdict in verdicts),
                sum(verdict.matching for verdict in verdicts),
                sum(replies[r["id"]][label]["is_cut"] for r in requests),
                sum(verdict.is_right for verdict in verdicts),
            ]
            if way != _OURS:
                wins, losses, p = mcnemar(
                    (a.is_right, b.is_right) for a, b in zip(ours, verdicts, strict=True)
                )
                cells += [wins, losses, f"{p:.2g}"]
                if losses > wins and p < _SIGNIFICANCE:
                    failures.append(f"ours is right less often than {label}")
            print(f"{label:26}" + "".join(f"{cell:>12}" for cell in cells))
    return failures


def main() -> None:
    parser = arguments(__doc__, 100)
    parser.add_argument("--results", type=Path, required=True, help="where the replies are kept")
    parser.add_argument("--max-tokens", type=int, default=384, help="for one reply")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--batch", type=int, default=24, help="requests that are decoded together")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if min(options.requests, options.max_tokens, options.batch, options.threads) < 1 or options.seed < 0:
        parser.error("counts must be 1 or more, and the seed 0 or more")
    settings = {
        "model": MODEL,
        "data": hashlib.sha256(options.bfcl.read_bytes()).hexdigest(),
        **{name: getattr(options, name) for name in ("seed", "max_tokens", "dtype")},
        **{name: version(name) for name in ("constrained-tools", "xgrammar")},
    }
    requests = choose(read_bfcl(options.bfcl, options.seed), options.requests)
    results = Results(options.results, settings)
    if missing := [request for request in requests if request["id"] not in results.replies]:
        _generate(missing, results, options)
    if failures := report(requests, results.replies):
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
