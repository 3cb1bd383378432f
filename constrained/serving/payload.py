"""A request's constraint as one string, for the trip from a server's front end to its engine.

Clients can send such a string too. So it holds nothing that they couldn't ask for anyway: in
particular no format, which could name a file.
"""

from __future__ import annotations

import json
from typing import Any

import msgspec

from ..errors import LimitError, SchemaError
from ..limits import LIMITS

_MARK = "#constrained\n"


class Payload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fields of a ReplySpec, and the most tokens that reasoning may take."""

    tools: Any = None
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = True
    response_format: Any = None
    prefix: str = ""
    thinking_budget: int | None = None

    def encode(self) -> str:
        return _MARK + json.dumps(msgspec.structs.asdict(self), ensure_ascii=False)

    @classmethod
    def decode(cls, text: str) -> Payload:
        if len(text) > 2 * LIMITS.request_bytes:  # JSON is longer than what that limit measures.
            raise LimitError(f"tools and schemas take over {LIMITS.request_bytes >> 20} MiB")
        try:
            return msgspec.convert(json.loads(text.removeprefix(_MARK)), cls)
        except (RecursionError, ValueError, msgspec.ValidationError) as error:
            raise SchemaError(f"the grammar's payload is not valid: {error}") from None


def is_payload(text: object) -> bool:
    return isinstance(text, str) and text.startswith(_MARK)
