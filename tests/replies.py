"""Writes replies as each family's chat template does. It shares nothing with the grammar files."""

import json

JSON_FORMATS = ["qwen3", "granite4", "ernie45", "ernie45_vl"]
PAIR_FORMATS = ["glm47", "glm45", "qwen3_coder", "hunyuan_v3"]


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def raw(value):
    return value if isinstance(value, str) else dumps(value)


def call(format, name, arguments):
    if format in JSON_FORMATS:
        return f'<tool_call>\n{{"name": {dumps(name)}, "arguments": {dumps(arguments)}}}\n</tool_call>'
    if format == "qwen3_coder":
        texts = {
            key: str(value) if value is None or isinstance(value, bool) else raw(value)
            for key, value in arguments.items()
        }
        pairs = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
        return f"<tool_call>\n<function={name}>\n{pairs}</function>\n</tool_call>"
    gap = "" if format == "glm47" else "\n"
    pairs = "".join(
        f"<arg_key>{k}</arg_key>{gap}<arg_value>{raw(v)}</arg_value>{gap}" for k, v in arguments.items()
    )
    return f"<tool_call>{name}{'<tool_sep>' * (format == 'hunyuan_v3')}{gap}{pairs}</tool_call>"


def calls(format, *pairs):
    text = {"glm47": "", "ernie45": "\n\n\n"}.get(format, "\n").join(call(format, *pair) for pair in pairs)
    return f"<tool_calls>\n{text}\n</tool_calls>" if text and format == "hunyuan_v3" else text


def reply(format, pairs=(), content=None, reasoning=None):
    """A whole turn. With `reasoning` it starts with <think>."""
    is_tight = format in ("glm47", "hunyuan_v3")
    text = ""
    if reasoning is not None:
        text = f"<think>{reasoning}</think>" if is_tight else f"<think>\n{reasoning}\n</think>\n\n"
    if content:
        text += f"<response>\n{content}\n</response>\n" if format == "ernie45" else content
        text += "\n" if pairs and not is_tight else ""
    return text + calls(format, *pairs)
