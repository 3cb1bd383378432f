"""What a reply must look like. Nothing here needs a tokenizer."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from msgspec.structs import replace

from .automaton.machine import Machine
from .automaton.residue import Residue
from .cache import Cache, fingerprint
from .errors import GrammarError, SchemaError
from .grammar.ebnf import to_ebnf
from .grammar.envelope import Policy, answer_term
from .grammar.format import Format, load_format
from .limits import LIMITS
from .reply.parser import Parser
from .schema.keywords import Relaxed
from .schema.request import Request, checked, read_request
from .schema.scalars import check_text

_machines: Cache[Machine] = Cache(LIMITS.grammar_cache_bytes)


@dataclass(frozen=True)
class ReplySpec:
    """A request, as far as it shapes the reply.

    `prefix` is the part of the assistant's turn that the prompt already holds, such as an open
    reasoning block. The format "auto" is settled by the Compiler that compiles the spec.
    """

    format: str = "auto"
    tools: Any = None
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = True
    response_format: Any = None
    prefix: str = ""

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> ReplySpec:
        try:
            values = json.loads(text)
        except (RecursionError, ValueError) as error:
            raise SchemaError(f"a spec must be JSON: {error}") from None
        names = [field.name for field in fields(cls)]
        if not isinstance(values, dict) or not values.keys() <= set(names):
            raise SchemaError(f"a spec must be a JSON object with no other keys than {', '.join(names)}")
        return cls(**values)

    @property
    def relaxed(self) -> list[Relaxed]:
        """The keywords that are checked on the finished call, and not by the masks."""
        return list(self._machine().request.relaxed)

    def to_ebnf(self) -> str:
        """The grammar in xgrammar's dialect. It is narrower than ours in places, and never wider."""
        return ebnf_of(self._machine())

    def parser(self) -> Parser:
        return Parser(self._machine())

    def _fields(self) -> tuple[Any, ...]:
        return self.tools, self.tool_choice, self.parallel_tool_calls, self.response_format, self.prefix

    def _machine(self) -> Machine:
        format, values = named_format(self.format), self._fields()
        key = (fingerprint(values), format)
        machine = _machines.get(key)
        if machine is None:
            machine = reply_machine(format, *values)
            _machines.put(key, machine, machine.account)
        return machine


def named_format(description: str) -> Format:
    if description == "auto":
        raise GrammarError("the format 'auto' needs a tokenizer: name a format, or compile with a Compiler")
    return load_format(description)


def reply_machine(
    format: Format, tools: Any, choice: Any, parallel: Any, response_format: Any, prefix: Any
) -> Machine:
    if not isinstance(prefix, str):
        raise SchemaError(f"the prefix must be a string, not {prefix!r:.40}")
    request = read_request(tools, choice, parallel, response_format)
    format.check(request)
    policy = Policy(bool(request.tools), request.required, request.parallel, request.answer is not None)
    if not prefix:
        return Machine(request, format.reply(policy), format.ids)
    check_text(prefix, None)
    prefilled = partial(format.reply, replace(policy, prefilled=True)) if policy.required else None
    return Machine(request, format.reply(policy), format.ids, prefix.encode(), prefilled)


def schema_machine(schema: Any, relax: bool) -> Machine:
    """The automaton for a reply that is one JSON value and nothing else."""
    answer = checked(schema)
    if answer.relaxed and not relax:
        first = answer.relaxed[0]
        advice = "relax the schema (relax=True, --relax) to leave it unchecked"
        raise SchemaError(
            f"{first.keyword!r} is not enforced, because {first.reason}; {advice}", first.pointer
        )
    request = Request({}, False, False, answer)
    return Machine(request, answer_term(request))


def ebnf_of(machine: Machine) -> str:
    return to_ebnf(Residue().of_threads(machine.start()), machine.automaton.fill)


def reasoning_prefix(format: Format, reasoning: bool, prefix: str) -> str:
    """`reasoning=True` is short for the format's reasoning opener at the start of the prefix."""
    if reasoning and isinstance(prefix, str) and not prefix.lstrip().startswith(format.reasoning_opener):
        return format.reasoning_opener + prefix
    return prefix


def parse(
    text: str | bytes,
    tools: Any = None,
    format: str = "auto",
    tool_choice: Any = "auto",
    reasoning: bool = False,
    *,
    parallel_tool_calls: bool | None = True,
    response_format: Any = None,
    prefix: str = "",
    truncated: bool = False,
) -> dict[str, Any]:
    """A whole reply, without its stop token, as an OpenAI message. Raises ParseError if the grammar refuses it."""
    prefix = reasoning_prefix(named_format(format), reasoning, prefix)
    parser = ReplySpec(format, tools, tool_choice, parallel_tool_calls, response_format, prefix).parser()
    parser.feed(text)
    parser.finish(truncated)
    return parser.message
