"""What a server's front end decides about a chat request, whichever API it came by."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import ConstrainedError, LimitError, SchemaError
from ..limits import LIMITS
from ..spec import schema_machine
from .host import Host
from .payload import Payload
from .stream import TokenStream


class Plan:
    """A compiled request: the `payload` for the engine, and the grammar that parses the replies.

    `prefill` is the content of a message that the prompt continues. `stops` are the request's own tokens.
    """

    def __init__(
        self,
        host: Host,
        prompt: str | Sequence[int],
        *,
        prefill: Any,
        budget: int | None,
        stops: Iterable[int] | None,
        has_stop_strings: bool,
        tools: Any,
        **fields: Any,
    ) -> None:
        # Descriptions are most of a tool's text, and no grammar depends on them.
        tools = [{key: tool["function"].get(key) for key in ("name", "parameters")} for tool in tools]
        self.payload = Payload(tools, prefix=host.prefix(prompt, prefill), **fields).encode(budget)
        self.grammar, _ = host.compile(self.payload)
        self.host = host
        self.stops = host.stops_with(stops)
        self.has_stop_strings = has_stop_strings

    def stream(self) -> TokenStream:
        return TokenStream(self.grammar, self.stops, self.has_stop_strings)


def is_plain(tools: Any, tool_choice: Any, response_format: Any) -> bool:
    """Whether there is nothing to constrain. Such a request needs a plan only to have its reasoning split off."""
    return not tools and response_format is None and tool_choice in ("auto", "none", None)


def check_room_for_calls(tools: Any, tool_choice: Any) -> None:
    """For a request with a grammar of its own, which another engine runs."""
    if tools and tool_choice != "none":
        raise ConstrainedError(
            "a regex, a choice, a grammar or a structural tag leaves no room for tool calls; "
            "drop it or the tools, or set tool_choice to 'none'"
        )


def read_schema(schema: Any) -> Any:
    """Servers pass a schema on as a value or as its text."""
    if isinstance(schema, str) and len(schema) > LIMITS.file_bytes:
        raise LimitError(f"the schema takes over {LIMITS.file_bytes >> 20} MiB as JSON")
    try:
        return json.loads(schema) if isinstance(schema, str) else schema
    except (RecursionError, ValueError) as error:
        raise SchemaError(f"the schema is not valid JSON: {error}") from None


def is_enforced(schema: Any) -> bool:
    """A bare schema has no parser behind it, so it is ours only if the masks enforce all of it."""
    try:
        schema_machine(read_schema(schema), False)
    except ConstrainedError:
        return False
    return True
