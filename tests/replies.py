"""Writes replies as each family's chat template does. It shares nothing with the grammar files."""

import json
from functools import partial
from typing import NamedTuple

PAIR_FORMATS = ["glm47", "glm45", "qwen3_coder", "hunyuan_v3", "minimax_m2", "seed_oss"]  # of untyped values
NAMESPACE = "]<]minimax[>["


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def raw(value, other=dumps):
    return value if isinstance(value, str) else other(value)


def _hermes(name, arguments, index):
    return f'<tool_call>\n{{"name": {dumps(name)}, "arguments": {dumps(arguments)}}}\n</tool_call>'


def _glm(gap, separator, name, arguments, index):
    pairs = (f"<arg_key>{k}</arg_key>{gap}<arg_value>{raw(v)}</arg_value>{gap}" for k, v in arguments.items())
    return f"<tool_call>{name}{separator}{gap}{''.join(pairs)}</tool_call>"


def _function(tag, write, name, arguments, index):
    pairs = "".join(f"<parameter={key}>{write(value)}</parameter>\n" for key, value in arguments.items())
    return f"<{tag}>\n<function={name}>\n{pairs}</function>\n</{tag}>"


def _framed(value):
    return f"\n{value if value is None or isinstance(value, bool) else raw(value)}\n"


def _invoke(sign, name, arguments, index):
    def pair(key, value):
        kind = f' string="{dumps(isinstance(value, str))}"' if sign else ""
        return f'<{sign}parameter name="{key}"{kind}>{raw(value)}</{sign}parameter>\n'

    return f'<{sign}invoke name="{name}">\n{"".join(map(pair, arguments, arguments.values()))}</{sign}invoke>'


def _kimi_k3(name, arguments, index):
    def block(tag, body, **attributes):
        escaped = {key: text.replace("&", "&amp;").replace('"', "&quot;") for key, text in attributes.items()}
        header = "".join(f' {key}="{text}"' for key, text in escaped.items())
        return f"<|open|>{tag}{header}<|sep|>{body}<|close|>{tag}<|sep|>"

    types = {str: "string", bool: "boolean", type(None): "null", dict: "object", list: "array"}
    pairs = (
        block("argument", raw(v), key=k, type=types.get(type(v), "number")) for k, v in arguments.items()
    )
    return block("call", "".join(pairs), tool=name, index=str(index + 1))


def _elements(value):
    if not isinstance(value, dict | list):
        return raw(value)
    pairs = value.items() if isinstance(value, dict) else (("item", item) for item in value)
    return "".join(f"{NAMESPACE}<{key}>{_elements(inner)}{NAMESPACE}</{key}>" for key, inner in pairs)


def _gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_gemma, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else dumps(value)


def _python(name, arguments, index):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _text(layout):
    """For a call that has its arguments as JSON."""
    return lambda name, arguments, index: layout.format(
        name=name, quoted=dumps(name), arguments=dumps(arguments), index=index
    )


class Family(NamedTuple):
    """In the layouts, {} stands for what they wrap."""

    call: object
    between: str = "\n"
    section: str = "{}"
    thought: str | None = "<think>\n{}\n</think>\n\n"
    answer: str = "{}"
    preamble: str = "{}\n"  # content before calls
    most_calls: int = 99
    end: str = ""


_TIGHT = {"thought": "<think>{}</think>", "preamble": "{}"}
_DEEPSEEK = "<｜tool▁calls▁begin｜>{}<｜tool▁calls▁end｜>"
_RESPONSE = "<|open|>response<|sep|>{}<|close|>response<|sep|>"
_NEXT = "<|end|><|start|>assistant"
FAMILIES = {
    "qwen3": Family(_hermes),
    "granite4": Family(_hermes, thought=None),
    "ernie45": Family(
        _hermes, "\n\n\n", answer="<response>\n{}\n</response>\n", preamble="<response>\n{}\n</response>\n\n"
    ),
    "ernie45_vl": Family(_hermes),
    "glm47": Family(partial(_glm, "", ""), "", **_TIGHT),
    "glm45": Family(partial(_glm, "\n", "")),
    "hunyuan_v3": Family(
        partial(_glm, "\n", "<tool_sep>"), "\n", "<tool_calls>\n{}\n</tool_calls>", **_TIGHT
    ),
    "qwen3_coder": Family(partial(_function, "tool_call", _framed)),
    "seed_oss": Family(
        partial(_function, "seed:tool_call", partial(raw, other=repr)),
        thought="<seed:think>{}</seed:think>\n",
    ),
    "deepseek_v3": Family(
        _text(
            "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```<｜tool▁call▁end｜>"
        ),
        "\n",
        _DEEPSEEK,
        preamble="{}",
    ),
    "deepseek_v31": Family(
        _text("<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>"),
        "",
        _DEEPSEEK,
        **_TIGHT,
    ),
    **{
        format: Family(
            partial(_invoke, "｜DSML｜"), "\n", f"\n\n<｜DSML｜{tag}>\n{{}}\n</｜DSML｜{tag}>", **_TIGHT
        )
        for format, tag in (("deepseek_v32", "function_calls"), ("deepseek_v4", "tool_calls"))
    },
    "kimi_k2": Family(
        _text(
            "<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
        ),
        "",
        "<|tool_calls_section_begin|>{}<|tool_calls_section_end|>",
        **_TIGHT,
    ),
    "kimi_k3": Family(
        _kimi_k3,
        "",
        "<|open|>tools<|sep|>{}<|close|>tools<|sep|>",
        "<|open|>think<|sep|>{}<|close|>think<|sep|>",
        _RESPONSE,
        _RESPONSE,
        end="<|close|>message<|sep|>",
    ),
    "minimax_m2": Family(partial(_invoke, ""), "\n", "<minimax:tool_call>\n{}\n</minimax:tool_call>"),
    "minimax_m3": Family(
        lambda name, arguments, index: (
            f'{NAMESPACE}<invoke name="{name}">{_elements(arguments)}{NAMESPACE}</invoke>'
        ),
        "\n",
        f"{NAMESPACE}<tool_call>\n{{}}\n{NAMESPACE}</tool_call>",
        "<mm:think>{}</mm:think>",
        preamble="{}",
    ),
    "harmony": Family(
        _text("<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}"),
        _NEXT,
        thought="<|channel|>analysis<|message|>{}" + _NEXT,
        answer="<|channel|>final<|message|>{}",
        preamble="<|channel|>commentary<|message|>{}" + _NEXT,
        most_calls=1,
    ),
    "mistral": Family(
        _text('{{"name": {quoted}, "arguments": {arguments}, "id": "abcDE{index:04}"}}'),
        ", ",
        "[TOOL_CALLS][{}]",
        None,
        preamble="{}",
    ),
    "mistral_args": Family(
        _text("[TOOL_CALLS]{name}[ARGS]{arguments}"), "", thought="[THINK]{}[/THINK]", preamble="{}"
    ),
    "llama_json": Family(
        _text('{{"name": {quoted}, "parameters": {arguments}}}'),
        "; ",
        thought=None,
        preamble="{}<|python_tag|>",
    ),
    "pythonic": Family(_python, ", ", "[{}]", None, preamble="{}<|python_start|>"),
    "lfm2": Family(_python, ", ", "<|tool_call_start|>[{}]<|tool_call_end|>", **_TIGHT),
    "gemma4": Family(
        lambda name, arguments, index: f"<|tool_call>call:{name}{_gemma(arguments)}<tool_call|>",
        "",
        thought="<|channel>thought\n{}\n<channel|>",
        preamble="{}",
    ),
    "cohere": Family(
        _text('    {{"tool_call_id": "{index}", "tool_name": {quoted}, "parameters": {arguments}}}'),
        ",\n",
        "<|START_ACTION|>[\n{}\n]<|END_ACTION|>",
        "<|START_THINKING|>{}<|END_THINKING|>",
        "<|START_TEXT|>{}<|END_TEXT|>",
        "<|START_TEXT|>{}<|END_TEXT|>",
    ),
}


def call(format, name, arguments, index=0):
    return FAMILIES[format].call(name, arguments, index)


def calls(format, *pairs):
    family = FAMILIES[format]
    text = family.between.join(call(format, *pair, index) for index, pair in enumerate(pairs))
    return text and family.section.format(text)


def opener(format):
    """Of reasoning, or nothing if the family has none."""
    return (FAMILIES[format].thought or "").partition("{}")[0].strip()


def reply(format, pairs=(), content=None, reasoning=None):
    """A whole turn. With `reasoning` it starts with the opener."""
    family = FAMILIES[format]
    text = "" if reasoning is None else family.thought.format(reasoning)
    if content or family.end or (format == "harmony" and not pairs):
        text += (family.preamble if pairs else family.answer).format(content or "")
    end = "<|python_end|>" if format == "pythonic" and content and pairs else family.end
    return text + calls(format, *pairs) + end
