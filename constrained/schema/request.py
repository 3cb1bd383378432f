"""Reads the parts of a request, in the spellings of Chat Completions, Responses, Anthropic and MCP."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from msgspec import Struct, field

from ..cache import Account, Cache, fingerprint
from ..errors import LimitError, SchemaError
from ..limits import LIMITS
from .checked import Schema
from .keywords import Relaxed
from .scalars import check_text

_BYTES_PER_KEY_BYTE = 10  # what a schema's shapes and terms take, for each byte of its fingerprint
_NO_ARGUMENTS: dict[str, Any] = {"type": "object", "properties": {}}
checked_tools: Cache[Schema] = Cache(LIMITS.tool_cache_bytes)


class Request(Struct):
    tools: dict[str, Schema]  # those that may be called
    required: bool
    parallel: bool
    answer: Schema | None  # what a response format asks of the content
    names: Collection[str] = ()  # of all tools, those that may not be called too
    size: int = 0  # of those schemas, in bytes
    relaxed: list[Relaxed] = field(default_factory=list)

    def __post_init__(self) -> None:
        for schema in self.schemas:
            self.size += schema.size
            self.relaxed += schema.relaxed

    @property
    def schemas(self) -> list[Schema]:
        return [*self.tools.values(), *([self.answer] if self.answer else [])]


def read_request(tools: Any, tool_choice: Any, parallel: bool | None, response_format: Any) -> Request:
    declared: dict[str, Schema] = {}
    for index, tool in enumerate(tool_list(tools)):
        name, parameters = name_and_parameters(tool, index)
        if name in declared:
            raise SchemaError("two tools have this name", tool=name)
        declared[name] = checked(parameters, name)
    names, required, single = _choice(tool_choice)
    for name in names or ():
        if not isinstance(name, str) or name not in declared:
            raise SchemaError(f"tool_choice names {name!r:.80}, which is not among the tools")
    allowed = declared if names is None else {name: declared[name] for name in names}
    if required and not allowed:
        raise SchemaError("tool_choice requires a call, but there are no tools")
    is_parallel = (parallel is None or bool(parallel)) and not single
    return Request(allowed, required, is_parallel, _answer(response_format), declared)


def checked(schema: Any, tool: str | None = None) -> Schema:
    key = fingerprint((tool, schema))
    found = checked_tools.get(key)
    if found is None:
        new = Schema(schema, tool, 2000 + _BYTES_PER_KEY_BYTE * len(key))
        found = checked_tools.put(key, new, Account(new.size))
    return found


def tool_list(tools: Any) -> list[Any] | tuple[Any, ...]:
    """The tools in a list, in a request body or an MCP result, or one tool alone."""
    if isinstance(tools, dict):
        if "jsonrpc" in tools:
            return tool_list(tools.get("result"))
        if "tools" in tools or "functions" in tools or "messages" in tools:
            tools = tools.get("tools") or tools.get("functions")
        else:
            tools = [tools]
    if tools is None:
        return ()
    if not isinstance(tools, list | tuple):
        raise SchemaError(f"tools must be a list, not {tools!r:.40}")
    if len(tools) > LIMITS.tools:
        raise LimitError(f"there are {len(tools)} tools, and the limit is {LIMITS.tools}")
    return tools


def chat_tools(tools: Any) -> list[dict[str, Any]]:
    """Checked tools in the spelling of Chat Completions, which chat templates expect."""
    read_request(tools, "auto", True, None)
    functions = []
    for index, tool in enumerate(tool_list(tools)):
        name, parameters = name_and_parameters(tool, index)
        description = tool.get("function", tool).get("description") or ""
        functions.append({"name": name, "description": description, "parameters": parameters})
    return [{"type": "function", "function": function} for function in functions]


def name_and_parameters(tool: Any, index: int) -> tuple[str, Any]:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict):
        raise SchemaError(f"tools[{index}] must be an object with a name and parameters")
    name, kind = function.get("name"), tool.get("type")
    parameters = function.get("parameters")
    if parameters is None:
        parameters = function.get("input_schema", function.get("inputSchema"))
    if parameters is None and kind not in (None, "function"):
        raise SchemaError(f"tools[{index}] has the type {kind!r:.40}; only functions can be constrained")
    if not isinstance(name, str) or not name:
        raise SchemaError(f"tools[{index}] has no name")
    check_text(name, None)
    return name, _NO_ARGUMENTS if parameters is None else parameters


def _choice(choice: Any) -> tuple[list[Any] | None, bool, bool]:
    """The names that may be called (None for all), whether a call is required, and whether just one."""
    kind = choice.get("type") if isinstance(choice, dict) else choice
    single = isinstance(choice, dict) and bool(choice.get("disable_parallel_tool_use"))
    if choice is None or kind in ("auto", "required", "any", "none"):
        return [] if kind == "none" else None, kind in ("required", "any"), single
    if isinstance(choice, str):
        return [choice], True, True
    if kind == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        if isinstance(allowed, dict) and isinstance(allowed.get("tools"), list):
            return [_named(tool) for tool in allowed["tools"]], allowed.get("mode") == "required", False
    elif _named(choice) is not None:
        return [_named(choice)], True, True
    raise SchemaError(f"tool_choice must be 'auto', 'required', 'none' or a named tool, not {choice!r:.80}")


def _named(choice: Any) -> Any:
    function = choice.get("function", choice) if isinstance(choice, dict) else None
    return function.get("name") if isinstance(function, dict) else None


def _answer(response_format: Any) -> Schema | None:
    schema = answer_schema(response_format)
    return None if schema is None else checked(schema)


def answer_schema(response_format: Any) -> Any:
    kind = response_format.get("type") if isinstance(response_format, dict) else None
    if response_format is None or kind == "text":
        return None
    if kind == "json_object":
        return {"type": "object"}
    if kind == "json_schema":
        holder = response_format.get("json_schema", response_format)
        if isinstance(holder, dict) and holder.get("schema") is not None:
            return holder["schema"]
        raise SchemaError("response_format has the type 'json_schema' but no schema")
    raise SchemaError("response_format must have the type 'text', 'json_object' or 'json_schema'")
