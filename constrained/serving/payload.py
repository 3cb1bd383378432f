"""A request's constraint as one string, for the trip from a server's front end to its engine.

Clients can send such a string too. So it holds nothing that they couldn't ask for anyway: in
particular no format, which could name a file.
"""

from __future__ import annotations

import json
import re
from typing import Any

import msgspec

from ..errors import LimitError, SchemaError
from ..limits import LIMITS

# It holds the thinking budget, which no grammar depends on.
_HEADER = re.compile(r"#constrained(?: (\d{1,18}))?\n")


class Payload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fields of a ReplySpec."""

    tools: Any = None
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = True
    response_format: Any = None
    prefix: str = ""

    def encode(self, thinking_budget: int | None = None) -> str:
        budget = "" if thinking_budget is None or thinking_budget < 0 else f" {min(thinking_budget, 10**17)}"
        return f"#constrained{budget}\n{json.dumps(msgspec.structs.asdict(self))}"

    @classmethod
    def decode(cls, body: str) -> Payload:
        if len(body) > LIMITS.file_bytes:
            raise LimitError(f"tools and schemas take over {LIMITS.file_bytes >> 20} MiB as JSON")
        try:
            return msgspec.convert(json.loads(body), cls)
        except (RecursionError, ValueError, msgspec.ValidationError) as error:
            raise SchemaError(f"the grammar's payload is not valid: {error}") from None


def is_payload(text: object) -> bool:
    return isinstance(text, str) and bool(_HEADER.match(text))


def split(text: str) -> tuple[str, int | None]:
    """What `decode` takes, and the thinking budget."""
    header = _HEADER.match(text)
    if header is None:
        raise SchemaError("the grammar is not a payload of constrained's")
    return text[header.end() :], int(header[1]) if header[1] else None
