"""SGLang's whole front end, from HTTP to its tokenizer manager, over a scheduler that writes what a test says.

Each token passes the real backend's masks, and SGLang's own request object decides where the reply ends.
"""

import asyncio
import os
import socket
import threading
from array import array
from contextlib import contextmanager
from http import HTTPStatus
from types import SimpleNamespace
from unittest import mock

import msgspec
import uvicorn
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.engine import init_tokenizer_manager
from sglang.srt.hf_transformers import get_tokenizer
from sglang.srt.managers.detokenizer_manager import DetokenizerManager
from sglang.srt.managers.io_struct import BatchStrOutput, RequestOutputStats
from sglang.srt.managers.req_types import FINISH_ABORT
from sglang.srt.sampling.grammar_mask import build_grammar_mask
from sglang.srt.server_args import PortArgs

from ..servers.clients import connect
from ..servers.launch import TEMPLATE
from .engine import TOKENIZER, admit, configure, grammar_manager
from .server import OURS


class Core:
    """`script` is the tokens of the next replies, and `size` gives each step's. `prompt` is the last request's."""

    def __init__(self, args, front_end, tokenizer):
        self._manager, self._front_end, self._tasks = grammar_manager(args, tokenizer), front_end, set()
        self._tokenizer = tokenizer

    async def send(self, given):
        self.prompt = self._tokenizer.decode(list(given.input_ids), skip_special_tokens=False)
        request = admit(
            self._manager,
            given.sampling_params,
            given.input_ids,
            given.rid,
            require_reasoning=given.require_reasoning,
        )
        self._tasks.add(task := asyncio.create_task(self._write(request, self.script)))
        task.add_done_callback(self._tasks.discard)

    async def _write(self, request, script):
        sent, sent_text, params = 0, "", request.sampling_params
        while not request.finished():
            step, script = script[: (size := self.size())], script[size:]
            for token in step if request.grammar else ():
                mask = build_grammar_mask([request.grammar], vocab_size=len(self._tokenizer), device="cpu")
                if not mask.vocab_mask[0].allows(token):
                    request.request_finish(FINISH_ABORT("the masks ban the script", HTTPStatus(500)))
                    break
                request.grammar.accept_token(token)
            request.output_ids.extend(step)
            request.update_finish_state(len(step))
            end = request.finished_reason and request.finished_reason.to_json()
            if not end and request.check_match_stop_str_prefix():
                continue
            tokens = list(request.output_ids_through_stop)
            text = self._tokenizer.decode(_trim(tokens, end), skip_special_tokens=params.skip_special_tokens)
            text = _trim(text, end) if end else text.rstrip("\ufffd")
            await self._send(request.rid, tokens, sent, text[len(sent_text) :], end)
            sent, sent_text = len(tokens), text

    async def _send(self, name, tokens, sent, text, end):
        stats = _blank(RequestOutputStats, 0) | {"cached_tokens_details": None, "time_stats": None}
        fields = _blank(BatchStrOutput, None) | {
            "request_stats": [RequestOutputStats(**stats)],
            "rids": [name],
            "finished_reasons": [end],
            "output_strs": [text],
            "output_ids_flat": array("q", tokens[sent:]),
            "output_ids_offsets": [0, len(tokens) - sent],
            "completion_tokens": [len(tokens)],
            "reasoning_tokens": [0],
        }
        for _ in range(20):  # Let the last step reach the parser, or SGLang would join the two.
            await asyncio.sleep(0)
        await self._front_end._handle_batch_output(BatchStrOutput(**fields))


def _blank(struct, value):
    return {field.name: value for field in msgspec.structs.fields(struct) if field.required}


def _trim(output, end):
    detokenizer = SimpleNamespace(is_tool_call_parser_gpt_oss=False, tool_close_token_ids=())
    return DetokenizerManager.trim_matched_stop(detokenizer, output, end, False)


@contextmanager
def replaying(format, *flags, folder=None):
    """Gives the clients, the core, and the tokenizer. `folder` has a model to serve under Granite's name."""
    with (
        mock.patch.dict(os.environ, CONSTRAINED_FORMAT=format),
        socket.create_server(("127.0.0.1", 0)) as listener,
        asyncio.Runner() as runner,
    ):
        model = ("--model-path", folder) if folder else ("--chat-template", TEMPLATE)
        args, tokenizer = configure(*OURS, *model, *flags), get_tokenizer(folder) if folder else TOKENIZER
        front_end, templates = init_tokenizer_manager(args, PortArgs.init_new(args))
        front_end.max_req_len = front_end.max_req_input_len = 4096
        core = Core(args, front_end, tokenizer)
        front_end._send_one_request, front_end.event_loop = core.send, runner.get_loop()
        front_end.create_abort_task = lambda request: None  # Each would hold its connection for two seconds.
        http_server.set_global_state(http_server._GlobalState(front_end, templates, {}))
        app = http_server.app
        app.is_single_tokenizer_mode, app.server_args, app.warmup_thread_kwargs = True, args, {}
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=runner.run, args=(server.serve([listener]),))
        with mock.patch.object(http_server, "_wait_and_warmup"):
            thread.start()
            try:
                yield connect(f"http://127.0.0.1:{listener.getsockname()[1]}", 90), core, tokenizer
            finally:
                server.should_exit = True
                thread.join()
