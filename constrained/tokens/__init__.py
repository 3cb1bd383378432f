"""Tokens: the vocabulary, the masks and the matcher. This stage needs numpy and numba."""
