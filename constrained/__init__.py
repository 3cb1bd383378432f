"""Tool calls that are always well-formed: one grammar masks the tokens and parses the reply."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ConstrainedError, GrammarError, LimitError, ParseError, SchemaError, TokenizerError
from .reply.parser import Parser
from .schema.keywords import Relaxed
from .spec import ReplySpec, parse

if TYPE_CHECKING:
    from .compiler import Compiler, Grammar
    from .device.table import MaskTable
    from .generation.reply import Reply, generate
    from .hf import LogitsProcessor
    from .tokens.masks import Mask
    from .tokens.matcher import Matcher
    from .tokens.verify import Verdict, verify_drafts

__all__ = [
    "Compiler",
    "ConstrainedError",
    "Grammar",
    "GrammarError",
    "LimitError",
    "LogitsProcessor",
    "Mask",
    "MaskTable",
    "Matcher",
    "ParseError",
    "Parser",
    "Relaxed",
    "Reply",
    "ReplySpec",
    "SchemaError",
    "TokenizerError",
    "Verdict",
    "generate",
    "parse",
    "verify_drafts",
]

# These load numba or torch, so they are imported on first use.
_HEAVY = {
    "Compiler": ".compiler",
    "Grammar": ".compiler",
    "Matcher": ".tokens.matcher",
    "Mask": ".tokens.masks",
    "Verdict": ".tokens.verify",
    "verify_drafts": ".tokens.verify",
    "MaskTable": ".device.table",
    "LogitsProcessor": ".hf",
    "Reply": ".generation.reply",
    "generate": ".generation.reply",
}


def __getattr__(name: str) -> Any:
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HEAVY[name], __name__), name)
    return value
