"""A tokenizer and requests that need no download: both are made from Python's own library."""

from __future__ import annotations

import re
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics
from random import Random
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from .workloads import Job, reply_text

_PROSE = "\n".join(topics.values())
_WORDS = sorted(set(re.findall(r"\b[a-z]{3,10}\b", _PROSE)))


def tokenizer(size: int) -> Any:
    """Byte-level BPE with `size` tokens, the markers of a call among them."""
    backend = Tokenizer(models.BPE())
    backend.decoder = decoders.ByteLevel()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    library = Path(sysconfig.get_path("stdlib"))
    sources = sorted(path for path in library.rglob("*.py") if "site-packages" not in path.parts)
    texts = [_PROSE, *(path.read_text(encoding="utf-8", errors="ignore") for path in sources)]
    random = Random(0)  # Some installs have too little text. Made-up words fill the rest.
    texts += [" ".join("".join(random.sample(_WORDS, 2)) for _ in range(1000)) for _ in range(size // 1000)]
    trainer = trainers.BpeTrainer(
        vocab_size=size - 3,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=32,
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    backend.add_tokens(["<tool_call>", "</tool_call>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end_of_text|>")


def _phrase(random: Random, size: int) -> str:
    start = random.randrange(len(_PROSE) - size)
    return _PROSE[start : start + size]


def _argument(random: Random, size: int) -> tuple[dict[str, Any], Any]:
    members = random.sample(_WORDS, 4)
    text: tuple[dict[str, Any], Any] = ({"type": "string"}, _phrase(random, size))
    others: list[tuple[dict[str, Any], Any]] = [
        ({"type": "string", "enum": members}, members[1]),
        ({"type": "integer"}, random.randrange(3000)),
        ({"type": "boolean"}, True),
        ({"type": "array", "items": {"type": "string"}}, members),
    ]
    return random.choice([text] * 4 + others)


def jobs(tokenizer: Any, count: int, text_size: int, seed: int) -> list[Job]:
    """Four tools each. A reply is a call with strings of `text_size` characters; if long, after as much prose."""
    random, made = Random(seed), []
    for _ in range(count):
        tools, calls = [], []
        for _ in range(4):
            name = "_".join(random.sample(_WORDS, 2))
            arguments = {key: _argument(random, text_size) for key in random.sample(_WORDS, 3)}
            properties = {key: schema for key, (schema, _) in arguments.items()}
            parameters = {"type": "object", "properties": properties, "required": list(properties)}
            tools.append({"type": "function", "function": {"name": name, "parameters": parameters}})
            calls.append({"name": name, "arguments": {key: value for key, (_, value) in arguments.items()}})
        prose = f"{_phrase(random, text_size)}\n" if text_size > 100 else ""
        tokens = [*tokenizer.encode(prose + reply_text(calls[:1], tools)), tokenizer.eos_token_id]
        made.append(Job(tools, (tokens, tokens)))
    return made
