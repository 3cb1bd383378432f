"""Conversations, as OpenAI's messages and tools, for a chat template that takes only their plainest form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

_INSTRUCTING = ("system", "developer")


def text_of(content: Any) -> str:
    """A message's content is a string, a list of parts, or None."""
    if isinstance(content, str | None):
        return content or ""
    return "".join(part.get("text") or "" for part in content if isinstance(part, dict))


def described(tools: Iterable[Mapping[str, Any]] | None) -> list[dict[str, Any]] | None:
    """Each with a description, if only an empty one."""
    functions = (tool.get("function", tool) for tool in tools or ())
    return [
        {"type": "function", "function": {**function, "description": function.get("description") or ""}}
        for function in functions
    ] or None


def single_calls(messages: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """All instructions come first, in one message. A turn has one call at most, and its result comes next.

    The content of a turn with a call is all that led to it, reasoning included.
    """
    given = list(messages)
    instructions = _joined(message.get("content") for message in given if message["role"] in _INSTRUCTING)
    groups: list[list[dict[str, Any]]] = (
        [[{"role": "system", "content": instructions}]] if instructions else []
    )
    places: dict[Any, list[dict[str, Any]]] = {}  # each call's group, by its id
    for message in given:
        if message["role"] == "tool" and message.get("tool_call_id") in places:
            places[message["tool_call_id"]].append(dict(message))
        elif message["role"] == "assistant" and (calls := list(message.get("tool_calls") or ())):
            lead = _joined(
                [message.get("reasoning") or message.get("reasoning_content"), message.get("content")]
            )
            for call in calls:
                groups.append([{"role": "assistant", "content": lead, "tool_calls": [call]}])
                places[call.get("id")], lead = groups[-1], ""
        elif message["role"] not in _INSTRUCTING:
            groups.append([dict(message)])
    return [message for group in groups for message in group]


def _joined(contents: Iterable[Any]) -> str:
    return "\n\n".join(filter(None, map(text_of, contents)))
