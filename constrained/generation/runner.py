"""A transformers model with its cache, for one reply."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import torch
import transformers

from ..errors import ConstrainedError


class Runner:
    """Feeds the model what it hasn't seen of a list of tokens, and takes back the drafts that fail."""

    def __init__(self, model: Any) -> None:
        if not hasattr(transformers.DynamicCache, "activate_past_recording"):
            raise ConstrainedError(
                f"generate needs transformers 5.27 or newer, not {transformers.__version__}"
            )
        self.model = model
        self.passes = 0
        config = model.config.get_text_config()
        self.width: int = config.vocab_size
        self.context: int = getattr(config, "max_position_embeddings", None) or sys.maxsize
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model  # under an adapter
        parameters = inspect.signature(inner.forward).parameters
        self._trims = "logits_to_keep" in parameters
        self._cache_name = (
            "past_key_values" if "past_key_values" in parameters and "cache" not in parameters else "cache"
        )
        # A few architectures make a cache of their own, which can't go back.
        self._cache: Any = (
            transformers.DynamicCache(config=model.config)
            if model._supports_default_dynamic_cache()
            else None
        )
        self.can_draft = self._cache is not None and self._cache.is_croppable
        self._seen = 0

    def prepare(self, drafts: int) -> None:
        """Comes before the passes that `keep` may undo. Sliding and recurrent layers then keep their past."""
        if self.can_draft and self._cache is not None:
            self._cache.activate_past_recording(recurrent_states_to_keep=drafts)

    def logits(self, tokens: list[int], count: int) -> torch.Tensor:
        """After each of the last `count` tokens."""
        options = {self._cache_name: self._cache} | ({"logits_to_keep": count} if self._trims else {})
        ids = torch.tensor([tokens[self._seen :]], device=self.model.device)
        outputs = self.model(input_ids=ids, use_cache=True, **options)
        self.passes += 1
        self._cache = outputs.get(self._cache_name)
        self._seen = 0 if self._cache is None else len(tokens)  # With none, it reads everything again.
        logits: torch.Tensor = outputs.logits[0, -count:]
        return logits

    def keep(self, count: int) -> None:
        """Forgets all but the first `count` tokens."""
        if self.can_draft and self._cache is not None:
            self._cache.crop(min(count - self._seen, 0))
            self._seen = min(count, self._seen)
