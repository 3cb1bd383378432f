"""Small tokenizers whose tokens cut replies in awkward places: across markers, escapes and characters."""

from random import Random

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from . import replies, schemas
from .support import FORMATS

MARKERS = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<arg_value>",
    "</arg_value>",
    "<tool_calls>",
]
SPECIAL = ["<|im_start|>", "<|im_end|>", "<|user|>", "<schema>"]
_AWKWARD = [
    *(
        "\\u00",
        "\\u0061",
        'a\\u0062"',
        "\\ud83d",
        "\\ude00",
        "\\u57ce\\u5e02",
        "61",
        "e9",
        "\\\\u",
        '\\"',
        '\\\\\\"',
        "\\/",
    ),
    *(
        '{\\"',
        '\\":',
        '\\"}"}',
        '"a":',
        '"ab":[',
        ',"ab"',
        '"":',
        "[[",
        "]]}",
        '{"a":{"',
        "e-",
        "1e5",
        "-0.",
        "00",
    ),
    *(
        " " * 30,
        "\n" * 40,
        "\r\n",
        ">`",
        "`<",
        "<tools>\n",
        '\n<tools>\n{"name": "f',
        "</think><tool_call>",
        "k>x",
    ),
]


def _pieces():
    random, pieces = Random(0), {piece.encode() for piece in _AWKWARD}
    for format in FORMATS * 3:
        _, make_call = schemas.tools(random)
        text = replies.reply(
            format, [make_call(), make_call()], *("Hi <b>", "So 1 < 2")[: 2 * bool(replies.opener(format))]
        ).encode()
        for start in random.choices(range(len(text) - 1), k=18):
            pieces.add(text[start : start + random.choice([2, 2, 3, 4, 6, 9, 14, 25])])
    return sorted(pieces)


def _wrap(backend, chat_template=None, added=()):
    backend.add_tokens([AddedToken(token, normalized=False) for token in [*MARKERS, *added]])
    backend.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<eos>", pad_token="<pad>", chat_template=chat_template
    )


def byte_level(chat_template=None, added=()):
    shifted = [byte for byte in range(256) if chr(byte) not in pre_tokenizers.ByteLevel.alphabet()]
    letters = {byte: chr(256 + shifted.index(byte)) if byte in shifted else chr(byte) for byte in range(256)}
    tokens = [
        "".join(map(letters.get, piece)) for piece in [*(bytes([byte]) for byte in range(256)), *_pieces()]
    ]
    tokens = [token for token in tokens if token not in MARKERS]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    return _wrap(backend, chat_template, added)


def byte_fallback():
    """Printable ASCII has two ids here, as in Llama's vocabulary: a letter and a byte."""
    texts = [*map(chr, range(0x20, 0x7F)), *(piece.decode(errors="ignore") for piece in _pieces())]
    tokens = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(
        {t.replace(" ", "▁") for t in texts} - {"", *MARKERS}
    )
    backend = Tokenizer(
        models.BPE({token: index for index, token in enumerate(tokens)}, [], byte_fallback=True)
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return _wrap(backend)
