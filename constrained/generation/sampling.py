"""Picks tokens so that drafts can't change a reply.

Each place in the reply has its own Gumbel noise, drawn once and in order. The token there is the
argmax of the scores plus that noise, which is an exact sample of their softmax. A draft stands only
if it is that token. So a seed gives one reply, whatever was drafted. A draft model is given the same
noise, and so picks the same token wherever its scores are close.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from ..errors import ConstrainedError

_COLDEST = 1e-5  # Below this, scores over the temperature could overflow, and the best one wins anyway.


@dataclass(frozen=True)
class Sampling:
    """A setting that is None comes from the model's generation config."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None


class Sampler:
    def __init__(self, settings: Sampling, config: Any, device: torch.device) -> None:
        def setting(name: str, default: float) -> Any:
            given = (getattr(source, name, None) for source in (settings, config))
            return next((value for value in given if value is not None), default)

        top_k, top_p, min_p = setting("top_k", 0), setting("top_p", 1), setting("min_p", 0)
        if not (0 <= settings.temperature < math.inf and top_k >= 0 and 0 < top_p <= 1):
            raise ConstrainedError("temperature and top_k must be 0 or more, and top_p above 0 and up to 1")
        self._temperature = settings.temperature
        self._filters: list[Any] = [transformers.TopKLogitsWarper(top_k)] if top_k else []
        self._filters += [transformers.TopPLogitsWarper(top_p)] if top_p < 1 else []
        self._filters += [transformers.MinPLogitsWarper(min_p)] if min_p else []
        penalty = float(setting("repetition_penalty", 1))
        self._penalty: Any = transformers.RepetitionPenaltyLogitsProcessor(penalty) if penalty != 1 else None
        self._generator = None
        if settings.temperature >= _COLDEST:
            seed = int(torch.randint(1 << 62, ())) if settings.seed is None else settings.seed
            self._generator = torch.Generator(device).manual_seed(seed % (1 << 64))
        self._noise: dict[int, torch.Tensor] = {}  # by place

    def pick(self, logits: torch.Tensor, tokens: list[int]) -> int:
        """The token after `tokens`, from its masked logits. A place is first asked for after those before it."""
        scores = logits[None].float()
        if self._penalty:
            scores = self._penalty(torch.tensor([tokens], device=scores.device), scores)
        if self._generator is not None:
            scores = (scores - scores.max()) / self._temperature
            for narrow in self._filters:
                scores = narrow(None, scores)
            if len(tokens) not in self._noise:
                waits = torch.empty_like(scores).exponential_(generator=self._generator)
                self._noise[len(tokens)] = -waits.clamp_(min=1e-30).log_()
            scores = scores + self._noise[len(tokens)]
        return int(scores.argmax())

    def settle(self, place: int) -> None:
        self._noise.pop(place, None)
