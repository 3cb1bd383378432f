"""Parts of SGLang's scheduler, in this process and without a model. The tests and the benchmarks share them."""

from array import array
from concurrent import futures
from types import SimpleNamespace
from typing import Any
from unittest import mock

from huggingface_hub import snapshot_download
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.managers.req import Req
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import model_config_of, prepare_server_args
from transformers import AutoTokenizer

from ..support import GRANITE

FOLDER = snapshot_download(GRANITE)  # Given a name, SGLang retries each file that the hub lacks.
TOKENIZER: Any = AutoTokenizer.from_pretrained(FOLDER)
TOKENIZER.additional_stop_token_ids = None


def configure(*flags: str) -> Any:
    load_plugins()
    args = prepare_server_args(
        [
            "--model-path",
            FOLDER,
            "--served-model-name",
            GRANITE,
            "--device",
            "cpu",
            "--context-length",
            "4096",
            *flags,
        ]
    )
    args.resolve_once()
    args.check_server_args()
    publish(args, role="tokenizer")
    return args


def grammar_manager(args: Any, tokenizer: Any = TOKENIZER) -> Any:
    scheduler = mock.Mock(server_args=args, tokenizer=tokenizer, model_config=model_config_of(args))
    scheduler.dp_tp_group.world_size = 1
    alone = SimpleNamespace(attn_dp_enabled=False, pp_rank=0, pp_size=1, pp_async_batch_depth=0)
    with mock.patch(f"{GrammarManager.__module__}.get_parallel", return_value=alone):
        return GrammarManager(scheduler)


def admit(manager: Any, params: Any, prompt: Any = (1,), name: str = "request", **options: Any) -> Any:
    """The request as the scheduler has it, once its grammar is there."""
    tokenizer = manager.scheduler.tokenizer
    request = Req(name, "", array("q", prompt), params, vocab_size=len(tokenizer), **options)
    request.tokenizer = tokenizer
    if manager.process_req_with_grammar(request):
        futures.wait([request.grammar])
        with mock.patch(f"{Req.__module__}.get_parallel"):
            assert manager.get_ready_grammar_requests() == [request]
        manager.grammar_queue = type(manager.grammar_queue)(manager.grammar_queue.kind, abort=None)
    return request
