"""A server's steps under speculative decoding, laid out ahead of time so that every engine gets the same."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice, pairwise
from random import Random
from typing import Any

from .engines import XGrammar
from .workloads import Job, Tools, agent_jobs, read_bfcl, small_jobs

_RIGHT = 0.75  # the chance that a draft token is the reply's next, if those before it were


@dataclass
class Round:
    """One step of a full batch. The lists have an item for each of its slots."""

    joining: dict[int, Tools] = field(default_factory=dict)  # by slot
    drafts: list[list[int]] = field(default_factory=list)
    parents: list[list[int]] = field(default_factory=list)
    accepted: list[list[int]] = field(default_factory=list)  # the drafts that stand, and the bonus token


class Drafter:
    """Mostly right. Where it is wrong it writes what follows the last token somewhere in the replies."""

    def __init__(self, replies: list[list[int]], seed: str) -> None:
        self._random = Random(seed)
        self._any = [token for reply in replies for token in reply]
        self._after = defaultdict(list)
        for reply in replies:
            for first, second in pairwise(reply):
                self._after[first].append(second)

    def _wrong(self, last: int, taken: list[int]) -> int:
        tries = self._random.choices(self._after[last] or self._any, k=8) + self._random.choices(
            self._any, k=64
        )
        return next(token for token in tries if token not in taken)

    def draft(
        self, last: int, truth: list[int], size: int, depth: int
    ) -> tuple[list[int], list[int], list[int]]:
        """A main line of `depth`, and past that branches, mostly near the root. Also what the reply gains."""
        tokens, parents, right = list[int](), list[int](), [-1]
        for index in range(size):
            parent = index - 1 if index < depth else min(self._random.randrange(-1, index) for _ in range(2))
            taken = [token for token, above in zip(tokens, parents, strict=True) if above == parent]
            wanted = truth[len(right) - 1 :][:1] if parent == right[-1] else []
            if wanted and self._random.random() < _RIGHT:
                tokens += wanted
                right.append(index)
            else:
                tokens.append(self._wrong(last if parent < 0 else tokens[parent], taken + wanted))
            parents.append(parent)
        return tokens, parents, truth[: len(right)]


def rounds(jobs: list[Job], use: int, slots: int, size: int, seed: int, depth: int = 6) -> Iterator[Round]:
    """A finished request's slot goes to the next job. When there is none, the batch drains."""
    drafter = Drafter([job.replies[use] for job in jobs], f"{seed} {use}")
    waiting = jobs[::-1]
    left: list[list[int]] = [[] for _ in range(slots)]
    last = [-1] * slots
    while waiting or any(left):
        step = Round()
        for slot in range(slots):
            if not left[slot] and waiting:
                job = waiting.pop()
                step.joining[slot], left[slot], last[slot] = job.tools, job.replies[use], -1
            tokens, parents, accepted = drafter.draft(last[slot], left[slot][: size + 1], size, depth)
            step.drafts.append(tokens)
            step.parents.append(parents)
            step.accepted.append(accepted)
            left[slot], last[slot] = left[slot][len(accepted) :], accepted[-1] if accepted else -1
        yield step


def links(parents: list[int]) -> tuple[list[int], list[int]]:
    """Each node's first child and next sibling, as xgrammar and SGLang take a tree. The root is node 0."""
    children, siblings = [-1] * (len(parents) + 1), [-1] * (len(parents) + 1)
    for node, parent in reversed(list(enumerate(parents, 1))):
        siblings[node], children[parent + 1] = children[parent + 1], node
    return children, siblings


def server_jobs(options: Any, tokenizer: Any, slots: int, run: str) -> dict[str, list[Job]]:
    """Our tools are checked once in a process, so each `run` gets tools that differ in a description."""
    requests, judge = read_bfcl(options.bfcl, options.seed), XGrammar(tokenizer, dynamic=True)
    small = (j for j in small_jobs(requests, tokenizer) if judge.run(judge.prepare(j.tools), j.replies[0]))
    agent = (job for seed in count() for job in agent_jobs(requests, tokenizer, seed))

    def marked(job: Job) -> Job:
        tools = json.loads(json.dumps(job.tools))
        for tool in tools:
            tool["function"]["parameters"]["description"] = run
        return Job(tools, job.replies)

    return {
        "a few tools": list(map(marked, islice(small, options.requests))),
        "agent": list(map(marked, islice(agent, slots))),
    }
