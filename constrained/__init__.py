"""Tool calls that are always well-formed: one grammar masks the tokens and parses the reply."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ConstrainedError, GrammarError, LimitError, ParseError, SchemaError, TokenizerError
from .reply.parser import Parser
from .schema.keywords import Relaxed
from .spec import ReplySpec, parse

if TYPE_CHECKING:
    from .compiler import Compiler, Grammar
    from .hf import LogitsProcessor
    from .tokens.matcher import Matcher

__all__ = [
    "Compiler",
    "ConstrainedError",
    "Grammar",
    "GrammarError",
    "LimitError",
    "LogitsProcessor",
    "Matcher",
    "ParseError",
    "Parser",
    "Relaxed",
    "ReplySpec",
    "SchemaError",
    "TokenizerError",
    "parse",
]

# These load numba or torch, so they are imported on first use.
_HEAVY = {
    "Compiler": ".compiler",
    "Grammar": ".compiler",
    "Matcher": ".tokens.matcher",
    "LogitsProcessor": ".hf",
}


def __getattr__(name: str) -> Any:
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HEAVY[name], __name__), name)
