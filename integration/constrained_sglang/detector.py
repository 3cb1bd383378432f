"""What --tool-call-parser names. It keeps SGLang from making a grammar of its own, and never parses."""

from __future__ import annotations

from typing import Any, NoReturn

from fastapi import HTTPException
from sglang.srt.function_call.base_format_detector import BaseFormatDetector


class Selected(BaseFormatDetector):
    def __init__(self) -> None:
        super().__init__()
        self.eot_token = None  # For some models SGLang makes a stop string of it, even of an empty one.

    def parses_required_natively(self) -> bool:
        return True

    def supports_structural_tag(self) -> bool:
        return False

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise HTTPException(
            400, "constrained parses only the replies to chat requests that this server rendered"
        )

    has_tool_call = detect_and_parse = parse_streaming_increment = structure_info = _refuse
