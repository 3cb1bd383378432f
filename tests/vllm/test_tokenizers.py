"""The tokenizers that vLLM loads for a repository in Mistral's own format."""

import pytest
from vllm.tokenizers import get_tokenizer
from vllm.tokenizers.mistral import MistralTokenizer

from constrained.serving.host import Host
from constrained.tokens.vocabulary import Vocabulary

from .. import makers


@pytest.mark.parametrize("write", [makers.write_tekken, makers.write_sentencepiece])
def test_the_wrapper_is_read_as_its_makers_bytes(tmp_path, write):
    texts = write(tmp_path)
    tokenizer = get_tokenizer(str(tmp_path), tokenizer_mode="mistral")
    assert isinstance(tokenizer, MistralTokenizer)
    host = Host(tokenizer, "qwen3", len(texts))
    assert list(map(host.compiler.token_bytes, range(len(texts)))) == texts
    assert host.stops == {texts.index(b"</s>")}
    assert host.compiler._vocabulary.encode(b"", b"[TOOL_CALLS]") == [texts.index(b"[TOOL_CALLS]")]
    assert not host.compiler.compile_tools([{"name": "f"}]).matcher().accept_token(texts.index(b"[INST]"))


def test_sentencepiece_converted_to_a_fast_tokenizer_is_the_same_vocabulary(tmp_path):
    texts = makers.write_sentencepiece(tmp_path)
    (tmp_path / "tokenizer.model.v3").rename(tmp_path / "tokenizer.model")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "legacy": false}')
    tokenizer = get_tokenizer(str(tmp_path), tokenizer_mode="hf")
    vocabulary = Vocabulary(tokenizer, None)
    assert tokenizer.backend_tokenizer
    assert vocabulary.texts == texts
    assert vocabulary.encode(b"", b"[TOOL_CALLS] [") == [texts.index(b"[TOOL_CALLS]"), texts.index(b" [")]
