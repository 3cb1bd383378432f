"""Helpers that the tests and the conformance run share."""

import json
import os

import numpy as np

from constrained import spec
from constrained.automaton.spelling import POOL
from constrained.automaton.states import Automaton
from constrained.grammar.format import builtin_formats
from constrained.schema.pattern import with_patterns
from constrained.schema.request import checked_tools
from constrained.tokens.splits import Splitter
from constrained.tokens.steps import StepTable

FORMATS = list(builtin_formats())
SEEDS = range(int(os.environ.get("SEEDS", 10)))
GRANITE = "ibm-granite/granite-4.0-350m"
# The last two keep what a single mask works on.
SMALLEST_CACHES = [
    *((cache, 0) for cache in (spec._machines, checked_tools, with_patterns)),
    *((cache, 3000) for cache in (Automaton, StepTable)),
    (Splitter, 1_500_000),
    (POOL, 300_000),
]


def tool(name="f", required=None, /, **properties):
    """A tool whose properties are all required, unless `required` lists them."""
    schemas = {key: {"type": value} if isinstance(value, str) else value for key, value in properties.items()}
    required = list(properties) if required is None else required
    parameters = {"type": "object", "properties": schemas, "required": required}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def plain(message):
    """A message without ids, its arguments decoded."""
    calls = [call["function"] for call in message["tool_calls"]]
    return {
        "reasoning": message["reasoning"],
        "content": message["content"],
        "tool_calls": [{"name": call["name"], "arguments": json.loads(call["arguments"])} for call in calls],
    }


def same(left, right):
    """Equal as JSON. Python alone would call true equal to 1."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def add_up(deltas):
    """The message that an OpenAI client builds from deltas."""
    message = {"role": "assistant", "content": None, "reasoning": None, "tool_calls": []}
    for delta in deltas:
        [(field, value)] = delta.items()
        if field != "tool_calls":
            assert value, "an empty delta"
            message[field] = (message[field] or "") + value
            continue
        [call] = value
        if "id" in call:
            assert call["index"] == len(message["tool_calls"]), "a call is announced once, in order"
            message["tool_calls"].append(
                {"id": call["id"], "type": call["type"], "function": dict(call["function"])}
            )
        else:
            assert call["index"] == len(message["tool_calls"]) - 1
            assert list(call["function"]) == ["arguments"]
            message["tool_calls"][-1]["function"]["arguments"] += call["function"]["arguments"]
    return message


def stream(parser, pieces):
    """Feeds the pieces and finishes. Checks that the deltas add up to the message, and returns it."""
    deltas = [delta for piece in pieces for delta in parser.feed(piece)] + parser.finish()
    assert add_up(deltas) == parser.message
    return parser.message


def bytewise(text):
    return [bytes([byte]) for byte in text.encode()]


def allowed(compiler, matcher):
    """The mask, as a boolean for each token."""
    bitmask = compiler.allocate_bitmask()
    matcher.fill_bitmask(bitmask, 0)
    return np.unpackbits(bitmask.view(np.uint8), bitorder="little")[: compiler.vocab_size].astype(bool)


def tried(compiler, matcher):
    """What the mask should be: each token tried in turn."""
    return np.array([matcher.validate_tokens([token]) == 1 for token in range(compiler.vocab_size)])


def admits(grammar, tokens):
    """Whether the masks allow these tokens and then a stop. Checks that the matcher agrees with them."""
    matcher = grammar.matcher()
    for token in [*tokens, grammar.stop_token_ids[0]]:
        is_allowed = allowed(grammar.compiler, matcher)[token]
        assert matcher.accept_token(token) == is_allowed, (grammar.compiler.token_bytes(token), is_allowed)
        if not is_allowed:
            return False
    return matcher.is_terminated
