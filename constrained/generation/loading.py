"""Loads models for the command line."""

from __future__ import annotations

import sys
from typing import Any

import torch
import transformers

from ..errors import ConstrainedError


def _load(kind: Any, name: str, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    try:
        return kind.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub, the files and the weights each fail with classes of their own.
        raise ConstrainedError(
            f"can't load the model {name!r}: {str(error).strip().partition(chr(10))[0]}"
        ) from None


def load_tokenizer(name: str) -> Any:
    return _load(transformers.AutoTokenizer, name)


def load_model(name: str) -> tuple[Any, Any]:
    """The model, on the GPU if there is one, and its tokenizer."""
    device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
    tokenizer = load_tokenizer(name)
    return _load(transformers.AutoModelForCausalLM, name, dtype=dtype).to(device), tokenizer


def load_draft_model(name: str, tokenizer: Any) -> Any:
    model, own = load_model(name)
    ours = tokenizer.get_vocab()
    if 2 * len(ours.items() & own.get_vocab().items()) < len(ours):  # Sizes of one family differ in a few.
        raise ConstrainedError(f"the draft model {name!r} has another tokenizer than the model")
    return model
