"""Every bound and budget, in one place. docs/schemas.md lists them for users."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    # The language: these end runaway output.
    whitespace: int = 64  # characters in one run between JSON tokens or markers
    integer_digits: int = 80  # a uint256 has 78
    fraction_digits: int = 40
    exact_digits: int = 15  # of a number under multipleOf, so that a float holds it
    rehearsals: int = 16  # calls in open reasoning that are followed at once inside strings of bounded length

    # Input: past these a request is refused.
    request_bytes: int = 16 << 20  # tools and response format together
    file_bytes: int = 64 << 20  # their JSON text, which may be indented or in UTF-16
    tools: int = 10_000
    enum_members: int = 1_000_000  # in one enum
    schema_steps: int = 300_000  # about one a subschema, combinators multiplied out, and a pattern state
    combinator_depth: int = 100  # $ref, allOf, anyOf and oneOf around one value
    format_atoms: int = 2_000  # literals and built-ins in a grammar file, rules written out
    printed_rules: int = 500_000  # in a grammar that is printed as EBNF
    draft_tokens: int = 1_024  # for one pass of `generate`; `propose` stops near there

    # Past these a keyword is relaxed.
    pattern_states: int = 5_000  # about one per character, counted repeats written out
    pattern_steps: int = 300_000  # to analyse one pattern
    look_aheads: int = 8  # in one pattern
    key_patterns: int = 30  # in one object
    alternatives: int = 256  # that conditions and negations make of one value
    proof_steps: int = 150_000  # for all the negations of one schema

    # Caches, in bytes. Eviction costs time and never changes an answer.
    tool_cache_bytes: int = 64 << 20  # per process: checked tools
    pattern_cache_bytes: int = 32 << 20  # per process: the automata of patterns
    position_cache_bytes: int = 64 << 20  # per process: the byte edges of lexemes
    grammar_cache_bytes: int = 256 << 20  # per Compiler, and once more for parsers without one
    state_cache_bytes: int = 32 << 20  # one grammar's share of that
    vocabulary_cache_bytes: int = 256 << 20  # per Compiler: vocabulary splits and mask rows
    mask_table_bytes: int = 64 << 20  # per MaskTable, on its device

    @property
    def cache_bytes(self) -> int:
        """Of a process with one Compiler."""
        shared = self.tool_cache_bytes + self.pattern_cache_bytes + self.position_cache_bytes
        return shared + self.grammar_cache_bytes + self.vocabulary_cache_bytes


LIMITS = Limits()
