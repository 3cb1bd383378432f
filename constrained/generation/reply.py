"""`generate`: from messages and tools to a stream of deltas."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ..compiler import Compiler, Grammar
from ..errors import ConstrainedError
from ..grammar.format import load_format
from ..limits import LIMITS
from ..reply.writer import Delta
from ..schema.request import chat_tools
from ..tokens.native import is_native
from .decoder import Decoder
from .runner import Runner
from .sampling import Sampler, Sampling


def generate(
    model: Any,
    tokenizer: Any,
    messages: list[dict[str, Any]],
    tools: Any = None,
    tool_choice: Any = "auto",
    *,
    parallel_tool_calls: bool | None = True,
    response_format: Any = None,
    format: str = "auto",
    chat_template_kwargs: Mapping[str, Any] | None = None,
    max_tokens: int = 1024,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    grammar_drafts: int = 24,
    draft_model: Any = None,
    model_drafts: int = 4,
) -> Reply:
    """A model's constrained reply. The request is checked now, and the model runs as the reply is read.

    `grammar_drafts` and `model_drafts` are the most tokens that the grammar and `draft_model` draft
    for one pass. Drafts change how long a reply takes, and never what it says.
    """
    _check_count("max_tokens", max_tokens, 1, None)
    _check_count("grammar_drafts", grammar_drafts, 0, LIMITS.draft_tokens)
    _check_count("model_drafts", model_drafts, 0, LIMITS.draft_tokens)
    runner, helper = Runner(model), None if draft_model is None else Runner(draft_model)
    if helper and not (helper.can_draft and runner.can_draft):
        raise ConstrainedError("a draft model needs both models to have a cache that can go back")
    if helper and helper.width < min(len(tokenizer), runner.width):
        raise ConstrainedError(f"the draft model has {helper.width} tokens, fewer than the model's tokenizer")
    sampling = Sampling(temperature, top_k, top_p, seed)
    sampler = Sampler(sampling, getattr(model, "generation_config", None), model.device)
    tools = chat_tools(tools)
    options = chat_template_kwargs or {}
    if not (
        is_native(tokenizer) or getattr(tokenizer, "chat_template", None) or options.get("chat_template")
    ):
        raise ConstrainedError("the model has no chat template")
    compiler = _compiler(tokenizer, format, runner.width, _version(tokenizer, format))
    prompt, ids = _render(compiler, tokenizer, messages, tools, options)
    room = runner.context - len(ids)
    if room < 1:
        raise ConstrainedError(f"the prompt and the tools are {1 - room} tokens too long for the model")
    grammar = compiler.compile_tools(
        tools,
        tool_choice,
        parallel_tool_calls=parallel_tool_calls,
        response_format=response_format,
        prefix=compiler.prefix_of(prompt),
    )
    decoder = Decoder(
        runner, grammar.matcher(prompt=prompt), sampler, ids, grammar_drafts, helper, model_drafts
    )
    return Reply(grammar, decoder, min(max_tokens, room))


def _check_count(name: str, value: Any, least: int, most: int | None) -> None:
    if not isinstance(value, int) or value < least or (most is not None and value > most):
        bounds = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise ConstrainedError(f"{name} must be an integer {bounds}, not {value!r}")


def _render(
    compiler: Compiler, tokenizer: Any, messages: Any, tools: Any, options: Mapping[str, Any]
) -> tuple[str, list[int]]:
    try:
        options = {**options, "tools": tools or None, "add_generation_prompt": True}
        prompt = compiler._vocabulary.render(messages, **options)
        if is_native(tokenizer):  # It would encode its control tokens as plain text.
            ids = tokenizer.apply_chat_template(messages, tokenize=True, return_dict=False, **options)
        else:
            ids = tokenizer.encode(prompt, add_special_tokens=False)
    except Exception as error:  # A template is a program, and fails in any way.
        raise ConstrainedError(
            f"the model's chat template or tokenizer refuses the request: {error}"
        ) from None
    if not isinstance(prompt, str) or not ids:
        raise ConstrainedError("the messages must be one conversation, and give a prompt that isn't empty")
    return prompt, ids


def _version(tokenizer: Any, format: str) -> tuple[Any, ...]:
    """What a Compiler reads, and a caller could change between two replies."""
    file = None if format == "auto" else load_format(format)
    return (
        file,
        0 if is_native(tokenizer) else len(tokenizer.added_tokens_decoder),
        str(tokenizer.chat_template),
        tokenizer.eos_token,
        tokenizer.pad_token,
    )


@lru_cache(maxsize=2)
def _compiler(tokenizer: Any, format: str, width: int, version: object) -> Compiler:
    return Compiler(tokenizer, format, width)


class Reply:
    """An iterator of OpenAI's deltas. `message` and `finish_reason` first run the model to the reply's end."""

    def __init__(self, grammar: Grammar, decoder: Decoder, limit: int) -> None:
        self.tokens: list[int] = []  # so far, with the stop token
        self.forward_passes = 0  # of the model, the one over the prompt included
        self.drafted_tokens = 0
        self.accepted_drafts = 0
        self._grammar = grammar
        self._parser = grammar.parser()
        self._decoder: Decoder | None = decoder
        self._limit = limit
        self._deltas: deque[Delta] = deque()
        self._error: BaseException | None = None

    def __iter__(self) -> Iterator[Delta]:
        return self

    def __next__(self) -> Delta:
        while not self._deltas:
            if not self._advance():
                raise StopIteration
        return self._deltas.popleft()

    @property
    def message(self) -> dict[str, Any]:
        while self._advance():
            pass
        return self._parser.message

    @property
    def finish_reason(self) -> str | None:
        return self._parser.finish_reason if self.message else None

    def _advance(self) -> bool:
        """Runs one pass, unless the reply has ended. One that has failed stays failed, and never looks whole."""
        if self._error:
            raise self._error
        if self._decoder is None:
            return False
        try:
            self._pass(self._decoder)
        except BaseException as error:
            self._error, self._decoder = error, None
        return True

    def _pass(self, decoder: Decoder) -> None:
        tokens = decoder.step(self._limit - len(self.tokens))
        self.tokens += tokens
        self.forward_passes = decoder.runner.passes
        self.drafted_tokens, self.accepted_drafts = decoder.drafted, decoder.accepted
        has_stopped = decoder.matcher.is_terminated
        for token in tokens[:-1] if has_stopped else tokens:
            self._deltas += self._parser.feed(self._grammar.compiler.token_bytes(token))
        if has_stopped or len(self.tokens) == self._limit:
            self._deltas += self._parser.finish(truncated=not has_stopped)
            self._decoder = None  # This frees the model's cache.
