import os
from importlib import import_module

import pytest
import torch
from transformers import AutoTokenizer

import constrained
from constrained.limits import LIMITS

from . import vocabularies
from .support import GRANITE, SMALLEST_CACHES

ONE_OF_EACH_KIND = ("granite4", "qwen3_coder", "deepseek_v31", "harmony", "pythonic", "gemma4", "minimax_m3")

if "PYTEST_XDIST_WORKER" in os.environ:  # Workers that spin on each other's cores take twenty times as long.
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--smallest-caches", action="store_true", help="evict from every cache all the time")


def pytest_configure(config):
    if config.getoption("--smallest-caches"):
        for cache, size in SMALLEST_CACHES:
            cache.max_bytes = size
        object.__setattr__(LIMITS, "grammar_cache_bytes", 0)  # for each Compiler to come
        import_module("constrained.compiler").warm_up = lambda compile: None  # Nothing of it would be kept.


@pytest.fixture(scope="session")
def compiler():
    """Over a small byte-level vocabulary whose first 256 ids are the bytes, with a few ids of padding."""
    tokenizer = vocabularies.byte_level()
    return constrained.Compiler(tokenizer, "qwen3", vocab_size=len(tokenizer) + 5)


@pytest.fixture(scope="session")
def fallback_compiler():
    return constrained.Compiler(vocabularies.byte_fallback(), "qwen3")


@pytest.fixture(params=["compiler", "fallback_compiler"])
def any_compiler(request):
    format = request.node.callspec.params.get("format")
    if (
        request.param == "fallback_compiler"
        and format not in (None, *ONE_OF_EACH_KIND)
        and "SEEDS" not in os.environ
    ):
        pytest.skip("only with SEEDS set, for time")
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def granite_tokenizer():
    return AutoTokenizer.from_pretrained(GRANITE)


@pytest.fixture(scope="session")
def granite(granite_tokenizer):
    return constrained.Compiler(granite_tokenizer)
