"""The manual's examples run, and its tables are the code's."""

import re
from pathlib import Path

import pytest

import constrained
from constrained.schema import keywords

from . import replies
from .support import tool

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return "\n".join(
        re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    )


def test_the_readme(capsys):
    exec(examples("README.md", "python"), {})
    assert capsys.readouterr().out == """{'name': 'get_weather', 'arguments': '{"city": "Oslo"}'}\n"""


@pytest.mark.parametrize(
    ("page", "last"), [("library", "draft"), ("drafts", "table"), ("transformers", "parser")]
)
def test_a_page(page, last):
    names = {}
    exec(examples(f"docs/{page}.md", "python"), names)  # It makes its own assertions.
    assert last in names


def test_the_grammar_file(tmp_path):
    (tmp_path / "mine.ebnf").write_text(examples("docs/grammar-files.md", "ebnf"))
    message = constrained.parse(
        replies.reply("glm45", [("f", {"a": 1})]), [tool(a="int")], str(tmp_path / "mine.ebnf")
    )
    assert message["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"a": 1}'}


def test_the_table_of_keywords():
    page = (ROOT / "docs/schemas.md").read_text(encoding="utf-8")
    assert keywords.table() in page
