"""Guesses at how a reply goes on, in bytes. A wrong guess costs a draft, and never changes a reply."""
