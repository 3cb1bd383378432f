"""The tokenizers that SGLang loads, and patches, for a repository in Mistral's own format."""

import pytest
from sglang.srt.hf_transformers import get_tokenizer

from constrained.serving.host import Host

from .. import makers

pytest.importorskip("mistral_common")


@pytest.mark.parametrize(
    ("write", "mode"), [(makers.write_tekken, "auto"), (makers.write_sentencepiece, "mistral")]
)
def test_the_patched_tokenizer_is_read_as_its_makers_bytes(tmp_path, write, mode):
    texts = write(tmp_path)
    tokenizer = get_tokenizer(str(tmp_path), tokenizer_mode=mode)
    assert type(tokenizer).__name__ == "MistralCommonBackend"
    host = Host(tokenizer, "qwen3", len(texts))
    assert list(map(host.compiler.token_bytes, range(len(texts)))) == texts
    assert host.stops == {texts.index(b"</s>")}
    assert host.compiler._vocabulary.encode(b"", b"[TOOL_CALLS]") == [texts.index(b"[TOOL_CALLS]")]
    assert not host.compiler.compile_tools([{"name": "f"}]).matcher().accept_token(texts.index(b"[INST]"))
