"""Decodes many requests at once, each in several ways, at little more than the cost of one way.

A request has one cache. Its prompt is there once, and so is each token that ways have in common, so a way
costs a row only from where its reply differs. A pass lays the rows of all requests end to end, and each
attends to its own part of its own request's cache, so nothing is padded or copied.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, AutoModelForCausalLM


@dataclass
class Way:
    """`allowed` gives a bitmask for the next token, or is None where there is no constraint."""

    temperature: float
    allowed: Callable[[], np.ndarray] | None = None
    accept: Callable[[int], bool] = lambda token: True
    tokens: list[int] = field(default_factory=list)

    def pick(self, logits: np.ndarray, noise: np.ndarray) -> int:
        """The argmax under Gumbel noise is an exact sample, and a mask changes it only by ruling it out."""
        scores = logits + self.temperature * noise
        if self.allowed:
            bits = np.unpackbits(self.allowed().view(np.uint8), count=len(scores), bitorder="little")
            scores[bits == 0] = -np.inf
        token = int(scores.argmax())
        if not self.accept(token):
            raise RuntimeError(f"a matcher refused token {token} after {self.tokens}")
        self.tokens.append(token)
        return token


@dataclass
class Task:
    id: str
    prompt: list[int]
    ways: dict[str, Way]
    random: np.random.Generator


@dataclass
class _Row:
    ways: list[Way]  # They have written the same tokens.
    sees: torch.Tensor  # which places of the cache hold the prompt and those tokens


class _Tree:
    """A request's cache, and the rows that are still being written."""

    def __init__(self, task: Task, model: Any, max_tokens: int) -> None:
        config, places = model.config, len(task.prompt) + len(task.ways) * max_tokens
        width = config.hidden_size // config.num_attention_heads
        shape = (config.num_hidden_layers, 2, 1, config.num_key_value_heads, places, width)
        self.task = task
        self.rows = [_Row([*task.ways.values()], torch.arange(places) < len(task.prompt))]
        self.tokens = task.prompt  # for the next pass
        self.positions = [*range(len(task.prompt))]
        self._cache = torch.empty(shape, dtype=model.dtype)
        self._used = 0
        self._mask: torch.Tensor | None = None  # The prompt needs none but the causal one.

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        keys, values = self._cache[layer, ..., : self._used + len(self.tokens), :]
        keys[:, :, self._used :], values[:, :, self._used :] = key, value
        return torch.nn.functional.scaled_dot_product_attention(
            query, keys, values, self._mask, is_causal=self._mask is None, scale=scale, enable_gqa=True
        )

    def advance(self, logits: np.ndarray, stop: int, max_tokens: int) -> None:
        """Each way picks a token, under the same noise. A row splits where its ways disagree."""
        # In float32 one draw in 2**23 is infinite, and would force a random token at one step in a hundred.
        noise = self.task.random.gumbel(size=len(logits[0]))
        self._used += len(self.tokens)
        rows: list[_Row] = []
        for row, scores in zip(self.rows, logits, strict=True):
            branches: dict[int, list[Way]] = defaultdict(list)
            for way in row.ways:
                if (token := way.pick(scores, noise)) != stop and len(way.tokens) < max_tokens:
                    branches[token].append(way)
            for ways in branches.values():
                sees = row.sees.clone()
                sees[self._used + len(rows)] = True
                rows.append(_Row(ways, sees))
        self.rows = rows
        self.tokens = [row.ways[0].tokens[-1] for row in rows]
        self.positions = [self.positions[-1] + 1] * len(rows)
        if rows:
            self._mask = torch.stack([row.sees[: self._used + len(rows)] for row in rows])


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: None,
    *,
    scaling: float,
    trees: list[_Tree],
    **_: Any,
) -> tuple[torch.Tensor, None]:
    sizes = [len(tree.tokens) for tree in trees]
    parts = zip(trees, query.split(sizes, 2), key.split(sizes, 2), value.split(sizes, 2), strict=True)
    outputs = [tree.attend(module.layer_idx, q, k, v, scaling) for tree, q, k, v in parts]
    return torch.cat(outputs, 2).transpose(1, 2), None


def load(name: str, dtype: str) -> Any:
    """The model, with the attention that `decode` needs. Each of its layers must be full attention."""
    AttentionInterface.register("lockstep", _attention)
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation="lockstep")


@torch.inference_mode()
def decode(model: Any, tasks: Iterable[Task], stop: int, max_tokens: int, batch: int) -> Iterator[Task]:
    """Gives each task once its ways have all stopped or been cut. The next one then takes its place."""

    def step(trees: list[_Tree]) -> None:
        sizes = [len(tree.rows) for tree in trees]
        logits = model(
            input_ids=torch.tensor([[token for tree in trees for token in tree.tokens]]),
            position_ids=torch.tensor([[position for tree in trees for position in tree.positions]]),
            use_cache=False,
            logits_to_keep=sum(sizes),
            trees=trees,
        ).logits[0]
        for tree, part in zip(trees, logits.float().split(sizes), strict=True):
            tree.advance(part.numpy(), stop, max_tokens)

    waiting = iter(tasks)
    trees: list[_Tree] = []
    while True:
        for task in islice(waiting, batch - len(trees)):
            trees.append(_Tree(task, model, max_tokens))
            step(trees[-1:])
        if not trees:
            return
        if unfinished := [tree for tree in trees if tree.rows]:
            step(unfinished)
        yield from (tree.task for tree in trees if not tree.rows)
        trees = [tree for tree in trees if tree.rows]
