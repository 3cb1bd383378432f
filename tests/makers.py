"""Real vocabularies from their makers' packages, each with its tokens' bytes as the maker has them.

The packages are imported late, since a server's environment has only some of them.
"""

import base64
import json
import shutil
from importlib import import_module
from importlib.resources import files

from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

# The package's files are older than these, which newer models have in ids that were spare.
NEWER_CONTROLS = {32: "[ARGS]", 33: "[CALL_ID]", 34: "[THINK]", 35: "[/THINK]"}
_MISTRAL_CONFIG = '{"model_type": "mistral"}'


def _mistral_data(name):
    return files("mistral_common") / "data" / name


def write_tekken(folder, version="v13"):
    """Makes `folder` a repository with this tokenizer, and returns the tokens' bytes."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    model = json.loads(_mistral_data("tekken_240718.json").read_bytes())
    config = model["config"]
    controls = [f"<SPECIAL_{rank}>" for rank in range(config["default_num_special_tokens"])]
    for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS:
        controls[token["rank"]] = token["token_str"].value
    if version != config["version"]:
        config["version"] = version
        controls = [NEWER_CONTROLS.get(rank, text) for rank, text in enumerate(controls)]
        model["special_tokens"] = [
            {"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(controls)
        ]
    (folder / "tekken.json").write_text(json.dumps(model))
    (folder / "config.json").write_text(_MISTRAL_CONFIG)
    texts = [
        *map(str.encode, controls),
        *(base64.b64decode(token["token_bytes"]) for token in model["vocab"]),
    ]
    return texts[: config["default_vocab_size"]]


def write_sentencepiece(folder):
    """Makes `folder` a repository with this tokenizer, and returns the tokens' bytes."""
    from sentencepiece import SentencePieceProcessor

    path = shutil.copy(
        _mistral_data("mistral_instruct_tokenizer_240323.model.v3"), folder / "tokenizer.model.v3"
    )
    (folder / "config.json").write_text(_MISTRAL_CONFIG)
    model = SentencePieceProcessor(model_file=str(path))
    letter, first_byte = model.piece_to_id("a"), model.piece_to_id("<0x00>")

    def text(token):
        if model.is_byte(token):
            return bytes([token - first_byte])
        if model.is_control(token) or model.is_unknown(token):
            return model.id_to_piece(token).encode()
        return model.decode([letter, token])[1:].encode()  # A text's first token would lose its space.

    return [text(token) for token in range(model.vocab_size())]


def llama(generation):
    """A fast tokenizer, converted as the published ones are, and the tokens' bytes."""
    maker = import_module(f"llama_models.llama{generation}.tokenizer").Tokenizer.get_instance()
    converter = TikTokenConverter(pattern=maker.model._pat_str, extra_special_tokens=maker.special_tokens)
    converter.load_tiktoken_bpe = lambda _: (
        maker.model._mergeable_ranks
    )  # Its own would cache a copy on disk.
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=converter.converted(),
        bos_token=maker.decode([maker.bos_id]),
        eos_token=maker.decode([maker.eot_id]),
        pad_token=maker.decode([maker.pad_id]),
    )
    return tokenizer, [maker.model.decode_single_token_bytes(token) for token in range(maker.n_words)]
