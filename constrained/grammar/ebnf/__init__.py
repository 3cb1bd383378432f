"""Prints the IR in xgrammar's EBNF dialect. What can't be said briefly is printed narrower, never wider."""

from .printer import to_ebnf

__all__ = ["to_ebnf"]
