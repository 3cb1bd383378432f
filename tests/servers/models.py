"""Folders that a server takes for models. They have no weights, and no generation config to name a stop token."""

import json
import re
from pathlib import Path

from .. import replies, vocabularies

# The token after each family's calls.
STOPS = {
    **dict.fromkeys(["qwen3", "qwen3_coder", "ernie45", "kimi_k2", "lfm2"], "<|im_end|>"),
    **dict.fromkeys(["deepseek_v3", "deepseek_v31", "deepseek_v32", "deepseek_v4"], "<｜end▁of▁sentence｜>"),
    **dict.fromkeys(["glm45", "glm47"], "<|observation|>"),
    **dict.fromkeys(["minimax_m2", "minimax_m3"], "[e~["),
    **dict.fromkeys(["mistral", "mistral_args", "ernie45_vl"], "</s>"),
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "gemma4": "<|tool_response>",
    "granite4": "<|end_of_text|>",
    "harmony": "<|call|>",
    "hunyuan_v3": "<｜hy_eos｜>",
    "kimi_k3": "<|end_of_msg|>",
    "llama_json": "<|eom_id|>",
    "pythonic": "<|eot|>",
    "seed_oss": "<seed:eos>",
}
_MARKER = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|｜DSML｜|\[/?[A-Z_]+\]')
_TURNS = ["<|return|>", "<｜User｜>", "<｜Assistant｜>", "<｜begin▁of▁sentence｜>"]
PLAIN = "{% for message in messages %}{{ message.content }}\n{% endfor %}"
CHANNELS = Path(__file__).with_name("channels.jinja")


def write_config(folder, vocab_size, architecture="LlamaForCausalLM", model_type="llama", **fields):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
    fields |= {"architectures": [architecture], "model_type": model_type, "vocab_size": vocab_size}
    fields |= {"num_hidden_layers": 2, "max_position_embeddings": 4096, "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps({"eos_token_id": None, **sizes, **fields}))
    return str(folder)


def write(folder, template=PLAIN, **config):
    """Its small vocabulary has every family's markers as special tokens, and an EOS that is no family's."""
    tokenizer = vocabularies.byte_level(template)
    texts = (
        replies.reply(format, [("f", {"a": "b"})], family.preamble and "c", family.thought and "d")
        for format, family in replies.FAMILIES.items()
    )
    tokenizer.add_tokens(sorted({*_MARKER.findall("".join(texts)), *STOPS.values(), *_TURNS}), True)
    tokenizer.save_pretrained(folder)
    return write_config(folder, len(tokenizer), **config)


def write_latent(folder, architecture):
    """With no chat template, and the sizes that SGLang reads for latent attention."""
    sizes = ["kv_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "index_head_dim"]
    sizes += ["head_dim", "sliding_window"]
    return write(folder, None, architecture=architecture, compress_ratios=[0, 0], **dict.fromkeys(sizes, 64))
