"""vLLM's whole front end, from HTTP to the detokenizer, over an engine core that writes what a test says.

The core holds each token to the real backend's masks, so a replay can only be a reply that a model could give.
"""

import asyncio
import socket
import threading
from contextlib import contextmanager
from unittest import mock

import uvicorn
from vllm import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core_client import EngineCoreClient
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from ..servers.clients import connect
from ..servers.launch import TEMPLATE
from ..support import GRANITE
from .server import OURS


def parse_flags(*flags):
    return make_arg_parser(FlexibleArgumentParser()).parse_args(
        ["--model", GRANITE, "--max-model-len", "4096", "--enforce-eager", *flags]
    )


def configure(*flags):
    args = parse_flags(*flags)  # This loads the plugin, which wraps the method below.
    return AsyncEngineArgs.from_cli_args(args).create_engine_config()


def admit(manager, request):
    """The request as the scheduler has it, once its grammar is there."""
    manager.grammar_init(request)
    if request.structured_output_request:
        request.structured_output_request._grammar.result()
    return request


def is_allowed(manager, request, token):
    bitmask = manager.grammar_bitmask({request.request_id: request}, [request.request_id], {})
    return bool(bitmask[0, token // 32] >> token % 32 & 1)


class Core:
    """`script` is the tokens of the next replies, and `size` gives each delta's. `prompt` is the last request's."""

    def __init__(self, config):
        self.manager, self.outputs = StructuredOutputManager(config), asyncio.Queue()
        self._tokenizer = cached_tokenizer_from_config(config.model_config)
        self.resources = mock.Mock(engine_dead=False)

    def __getattr__(self, name):
        return mock.AsyncMock(return_value=("generate",)) if name.endswith("_async") else mock.Mock()

    async def add_request_async(self, given):
        request = admit(self.manager, Request.from_engine_core_request(given, None))
        self.prompt = self._tokenizer.decode(list(given.prompt_token_ids), skip_special_tokens=False)
        for token in self.script:
            if request.use_structured_output:
                assert is_allowed(self.manager, request, token)
                assert self.manager.accept_tokens(request, [token])
            request.append_output_token_ids(token)
            if check_stop(request, 4096):
                break
        tokens, end = list(request.output_token_ids), request.get_finished_reason()
        assert end is not None, "the script ends before the reply does"
        while tokens:
            delta, tokens = tokens[: (size := self.size())], tokens[size:]
            self.outputs.put_nowait(
                EngineCoreOutput(request.request_id, delta, finish_reason=None if tokens else end)
            )

    async def get_output_async(self):
        output = await self.outputs.get()
        for _ in range(20):  # Let the last delta reach the parser, or vLLM would join the two.
            await asyncio.sleep(0)
        return EngineCoreOutputs(outputs=[output])


@contextmanager
def replaying(format, *flags, folder=None):
    """Gives the clients, the core, and the tokenizer. `folder` has a model to serve under Granite's name."""
    model = ("--model", folder, "--served-model-name", GRANITE) if folder else ("--chat-template", TEMPLATE)
    args = parse_flags(*OURS, *model, "--additional-config.constrained_format", format, *flags)
    config = AsyncEngineArgs.from_cli_args(args).create_engine_config()
    core = Core(config)
    with mock.patch.object(EngineCoreClient, "make_async_mp_client", return_value=core):
        engine = AsyncLLM(config, None, log_stats=False)
    app = build_app(args, ("generate",))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener, asyncio.Runner() as runner:
        runner.run(init_app_state(engine, app.state, args, ("generate",)))
        app.state.server = server
        thread = threading.Thread(target=runner.run, args=(server.serve([listener]),))
        thread.start()
        try:
            yield connect(f"http://127.0.0.1:{listener.getsockname()[1]}"), core, engine.renderer.tokenizer
        finally:
            server.should_exit = True
            thread.join()
