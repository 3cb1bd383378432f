"""One suite of tests for every server. It runs against the one that is installed in the environment."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

SERVER = "sglang" if find_spec("sglang") else "vllm"


def of_server(module: str) -> Any:
    """`server` and `replay` have the same names for each."""
    return import_module(f"tests.{SERVER}.{module}")
