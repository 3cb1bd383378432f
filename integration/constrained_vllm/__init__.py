"""constrained as a vLLM plugin. It is idle unless the structured-outputs backend is `constrained`."""

from typing import Any

NAME = "constrained"


def register() -> None:
    """vLLM calls this in each of its processes, before it reads its flags."""
    from .seams import install

    install()


def __getattr__(name: str) -> Any:
    if name != "LLM":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .offline import LLM

    return LLM
