"""Users' grammar files."""

import pytest
import xgrammar

import constrained
from constrained import GrammarError, ReplySpec
from constrained.grammar.format import builtin_formats, load_format

from . import replies, vocabularies
from .support import admits, bytewise, plain, stream, tool

TOOLS = [tool("f", ["a"], a="string", n="integer")]
CALL = {"name": "f", "arguments": {"a": "1", "n": 1}}

# Files that users may have written for a release. They must go on loading, and meaning the same.
STORED = {
    "typed pairs in a section": (
        r"""
        %about "after DeepSeek V3.2"  %stop "<end>"
        reply ::= ("<think>" @reasoning "</think>")? @content ("<calls>" ws (call ws)+ "</calls>")?
        call  ::= @call('<invoke name="' @name '">' ws @each(pair) "</invoke>")
        pair  ::= '<p name="' @key '" string="' ('true">' @value(raw) | 'false">' @value(json)) "</p>" ws
        """,
        'Hi<calls>\n<invoke name="f">\n<p name="a" string="true">1</p>\n'
        '<p name="n" string="false">1</p></invoke></calls>',
    ),
    "a JSON array of calls": (
        r"""
        reply ::= @content ("[TOOL_CALLS]" ws "[" call ("," ws call)* "]")?
        call  ::= @call('{"name": "' @name(json) '", "arguments": ' @arguments "}")
        """,
        'Hi[TOOL_CALLS] [{"name": "f", "arguments": {"a": "1", "n": 1}}]',
    ),
    "usual whitespace": (
        r"""
        reply ::= @content ("<call>" @ws("\n") call ws ("\n"))?
        call  ::= @call("(" @name @ws("\t ") @arguments ")")
        """,
        'Hi<call> (f{"a": "1", "n": 1})\n',
    ),
    "channels": (
        r"""
        reply ::= ("<|c|>analysis<|m|>" @reasoning "<|end|>")? "<|c|>final<|m|>" @content ("<|end|>" call)?
        call  ::= @call("<|c|>to=" @name " json"? "<|m|>" @arguments)
        """,
        '<|c|>final<|m|>Hi<|end|><|c|>to=f json<|m|>{"a": "1", "n": 1}',
    ),
    "nested values, and an id": (
        r"""
        %alias "mine"
        reply  ::= @content ("<do>" call)*
        call   ::= @call(@id("#" @match("[0-9]+")) " " @name(xml) object)
        object ::= "(" @each(@key(xml) ":" value, ";") ")"
        value  ::= "'" @value(raw, quoted) "'" | @value(literal, number, boolean, null) | object
                 | "[" @items(value, ";") "]"
        """,
        "Hi<do>#12 f(a:'1';n:1)",
    ),
    "calls without an opener": (
        r"""
        reply ::= ws @bare("!" call) | @content ("<do>" call)?
        call  ::= @call(@name "(" @each(@key "=" @value(literal), "," ws) ")")
        """,
        "Hi<do>f(a='1', n=1)",
    ),
    "pairs with a separator": (
        r"""
        %parameter tag "<do{tag}>"
        reply ::= @content call*
        call  ::= @call("<do{tag}>" @name "(" @each("<k>" @key "=" @value(raw, json, python) "</k>", ", ") ")")
        """,
        "Hi<do>f(<k>a=1</k>, <k>n=1</k>)",
    ),
}


@pytest.mark.parametrize("name", STORED)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_new_family_is_one_file(tmp_path, compiler, name, encoding):
    source, text = STORED[name]
    path = tmp_path / "mine.ebnf"
    path.write_text(source, encoding, newline="\r\n" if encoding == "utf-8-sig" else "\n")
    spec = ReplySpec(str(path), TOOLS)
    assert plain(stream(spec.parser(), bytewise(text))) == {
        "reasoning": None,
        "content": "Hi",
        "tool_calls": [CALL],
    }
    assert admits(compiler.compile(spec), text.encode())
    assert not admits(compiler.compile(ReplySpec(str(path), TOOLS, "none")), text.encode())
    assert admits(compiler.compile(ReplySpec(str(path), TOOLS, "required")), text.replace("Hi", "").encode())
    xgrammar.Grammar.from_ebnf(spec.to_ebnf())
    assert admits(
        constrained.Compiler(vocabularies.byte_level(), str(path)).compile_tools(TOOLS), text.encode()
    )


_CALL = '@call("<c>" @name ":" @arguments "</c>")'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            f"reply ::= @content cal\ncall ::= {_CALL}",
            r"mine.ebnf:1:20: no rule named 'cal'; did you mean 'call'\?",
        ),
        ('reply ::= "a', "1:11: unexpected text without a closing quote"),
        ("reply ::= (", "unexpected end of file"),
        ("", "no rule named 'reply'"),
        ("reply ::= @contnet", "did you mean '@content'"),
        ('%stops "x"', "did you mean 'stop'"),
        (r'reply ::= "\x"', "unknown escape"),
        ('reply ::= "a" reply', "refers to itself"),
        ("reply ::= @content", "no @call"),
        *[
            (f"reply ::= @ws{given} {_CALL}", "1:11: @ws takes the whitespace")
            for given in ("", '("x")', "(ws)", '(" ", " ")')
        ],
        (f"reply ::= ({_CALL}?)*", "must not be able to match nothing"),
        (f"reply ::= @content @content {_CALL}", "only a quoted marker"),
        (f'reply ::= ("<a>" @content | "<a>" @reasoning) "</a>" {_CALL}', "ambiguous"),
        (f"reply ::= @name {_CALL}", "@name belongs directly in @call"),
        ('reply ::= @call("<c>" @name "</c>")', "needs one @name and after it one @arguments or @each"),
        (
            'reply ::= @call("<c>" @name ":" @each("<" @key ">" @value(raw) ";"))',
            "must cover strings and the rest",
        ),
        ('reply ::= @call("<c>" @name ":" @match("(") @arguments)', "1:33: @match can't take this regular"),
        ('reply ::= @call("<c>" @name ":" @match("a*") @arguments)', "and not the empty one"),
        ('reply ::= @call("<c>" @name ":" @id("a") @arguments)', "@id takes a @match"),
        ('reply ::= @call("<c>" @name ":" (@id(@match("a")) ";")* @arguments)', "one @id at most"),
        ('reply ::= @bare(@call(@name "(" @arguments))', "a quoted text must stand before @name"),
        ('reply ::= @bare("a"+ @call("<c>" @name "(" @arguments))', "none repeated"),
        ('reply ::= @call("<c>" @name ":" @items(@value(literal) ";"))', "@call needs one @name"),
        (
            'reply ::= @call("<c>" @name ":" @each(@key "=" @value(raw, json, number) ";") ".")',
            "nothing writes the type boolean",
        ),
        (
            "reply ::= a a\n"
            + "".join(f"{x} ::= {y} {y} {y}\n" for x, y in zip("abcdefghi", "bcdefghij", strict=True))
            + 'j ::= "x"',
            "over 2000 parts",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, source, message):
    (tmp_path / "mine.ebnf").write_text(source)
    with pytest.raises(GrammarError, match=message):
        load_format(str(tmp_path / "mine.ebnf"))


def test_names_and_parameters():
    assert sorted(builtin_formats()) == sorted(replies.FAMILIES)
    for name, message in (
        ("qwen33", "did you mean 'qwen3'"),
        ("auto", "needs a tokenizer"),
        ("hunyuan_v3?suffix=\ud800", "printable"),
        ("qwen3?x=1", "no parameter 'x'"),
    ):
        with pytest.raises(GrammarError, match=message):
            ReplySpec(name).parser()
    suffix = '"\\n{suffix}'  # It stays text.
    text = replies.calls("hunyuan_v3", ("f", CALL["arguments"])).replace(">", f"{suffix}>")
    assert plain(constrained.parse(text, TOOLS, f"hunyuan_v3?suffix={suffix}"))["tool_calls"] == [CALL]


def test_an_edited_file_is_read_again(tmp_path):
    path = tmp_path / "mine.ebnf"
    for opener in "<c>", "<cc>":
        path.write_text(f"reply ::= {_CALL.replace('<c>', opener)}")
        assert constrained.parse(opener + 'f:{"a": ""}</c>', TOOLS, str(path))["tool_calls"]
