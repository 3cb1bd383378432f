"""The tokenizers that SGLang loads, and patches, for a repository in Mistral's own format."""

import pytest
from constrained_sglang.config import host
from sglang.srt.hf_transformers import get_tokenizer

from constrained.serving.host import Host

from .. import makers
from ..servers import models
from .engine import configure
from .server import OURS


@pytest.mark.parametrize(
    ("write", "mode"), [(makers.write_tekken, "auto"), (makers.write_sentencepiece, "mistral")]
)
def test_the_patched_tokenizer_is_read_as_its_makers_bytes(tmp_path, write, mode):
    texts = write(tmp_path)
    tokenizer = get_tokenizer(str(tmp_path), tokenizer_mode=mode)
    assert type(tokenizer).__name__ == "MistralCommonBackend"
    served = Host(tokenizer, "qwen3", len(texts))
    assert list(map(served.compiler.token_bytes, range(len(texts)))) == texts
    assert served.stops == {texts.index(b"</s>")}
    assert served.compiler._vocabulary.encode(b"", b"[TOOL_CALLS]") == [texts.index(b"[TOOL_CALLS]")]
    assert not served.compiler.compile_tools([{"name": "f"}]).matcher().accept_token(texts.index(b"[INST]"))


def test_an_encoder_of_sglangs_names_the_format(tmp_path):
    """The tokenizer's markers fit two formats alike."""
    folder = models.write_latent(tmp_path, "DeepseekV4ForCausalLM")
    assert host(configure(*OURS, "--model-path", folder)).compiler.format == "deepseek_v4"
