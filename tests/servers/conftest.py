"""Replies that a test writes, sent through a server's front end."""

from contextlib import ExitStack
from functools import lru_cache
from random import Random

import pytest

from . import of_server
from .clients import ask


@pytest.fixture(scope="module")
def front_end():
    with ExitStack() as stack:

        @lru_cache(maxsize=1)  # SGLang's front end is global.
        def start(format, flags, folder=None):
            stack.close()
            return stack.enter_context(of_server("replay").replaying(format, *flags, folder=folder))

        yield start


@pytest.fixture
def replay(front_end):
    def run(format, text, opening, api, stream, *given, seed=0, flags=(), **options):
        (clients, core, tokenizer), random = front_end(format, flags), Random(seed)
        core.script, core.size = (
            [*tokenizer.encode(text), tokenizer.eos_token_id],
            lambda: random.randint(1, 6),
        )
        return ask(clients, api, stream, f"Open with {opening}.", *given, **{"max_tokens": 2000, **options})

    return run
