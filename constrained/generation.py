"""Streams a constrained reply from a transformers model."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers

from .compiler import Compiler
from .errors import ConstrainedError
from .hf import LogitsProcessor
from .reply.parser import Parser
from .reply.writer import Delta


def load_model(name: str, format: str) -> tuple[Any, Any, Compiler]:
    """The model, on the GPU if there is one, with its tokenizer and a Compiler for them."""
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, trust_remote_code=False
        )
    except Exception as error:  # The hub, the files and the weights each fail with classes of their own.
        raise ConstrainedError(
            f"can't load the model {name!r}: {str(error).strip().partition(chr(10))[0]}"
        ) from None
    if not getattr(tokenizer, "chat_template", None):
        raise ConstrainedError(f"the model {name!r} has no chat template")
    return model.to(device), tokenizer, Compiler(tokenizer, format, model.config.get_text_config().vocab_size)


class _Streamer:
    """What transformers calls with each new token. Its first call holds the prompt."""

    def __init__(self, on_token: Callable[[int], None]) -> None:
        self._on_token = on_token
        self._after_prompt = False

    def put(self, ids: Any) -> None:
        for token in ids.flatten().tolist() if self._after_prompt else ():
            self._on_token(token)
        self._after_prompt = True

    def end(self) -> None:
        pass


def stream_reply(
    model: Any,
    tokenizer: Any,
    compiler: Compiler,
    messages: list[dict[str, Any]],
    on_delta: Callable[[Delta], None],
    *,
    tools: list[dict[str, Any]],
    max_tokens: int,
    temperature: float,
    **request: Any,
) -> Parser:
    """Gives each delta to `on_delta` as it is written, and returns the finished parser."""
    try:
        prompt = tokenizer.apply_chat_template(
            messages, tools=tools or None, add_generation_prompt=True, tokenize=False
        )
        inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt", return_token_type_ids=False)
    except Exception as error:  # A template is a program, and fails in any way.
        raise ConstrainedError(
            f"the model's chat template or tokenizer refuses the request: {error}"
        ) from None
    room = (
        getattr(model.config.get_text_config(), "max_position_embeddings", sys.maxsize)
        - inputs["input_ids"].shape[1]
    )
    if room < 1:
        raise ConstrainedError(f"the prompt and the tools are {1 - room} tokens too long for the model")
    grammar = compiler.compile_tools(tools, prefix=compiler.prefix_of(prompt), **request)
    parser, stops = grammar.parser(), grammar.stop_token_ids

    def on_token(token: int) -> None:
        for delta in parser.finish() if token in stops else parser.feed(compiler.token_bytes(token)):
            on_delta(delta)

    model.generate(
        **inputs.to(model.device),
        logits_processor=[LogitsProcessor(grammar)],
        streamer=_Streamer(on_token),
        eos_token_id=stops,
        pad_token_id=stops[0],
        max_new_tokens=min(max_tokens, room),
        **({"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}),
    )
    for delta in () if parser.finish_reason else parser.finish(truncated=True):
        on_delta(delta)
    return parser
