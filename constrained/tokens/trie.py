"""The vocabulary as a flat trie, for numba's scans and Python's short walks alike."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from . import kernels

Ints = NDArray[np.int32]
NO_TOKEN = -1


class Trie:
    """Nodes are numbered level by level from the root, 0. Node n's children are `first[n]:first[n + 1]`.

    `labels[n]` is the byte that leads to n. `token[n]` is the id of the token that ends there, or
    NO_TOKEN, or a lower number that `twins` maps to several ids with the same bytes.

    `order` has the ids sorted by their bytes. `spans[n]` says where in it n's own begin, where those below n
    begin, and where they end. `below[n]` has a bit for each byte below n, with NUL's for all past ASCII.
    """

    def __init__(self, texts: list[bytes]) -> None:
        lengths = np.array([len(text) for text in texts])
        starts = np.cumsum(lengths) - lengths
        data = np.frombuffer(b"".join(texts), np.uint8)
        self.depth = int(lengths.max())
        nodes = np.zeros(len(texts), np.int64)  # where each token has got to
        active = np.arange(len(texts))
        edges = [np.array([-256])]  # each as parent * 256 + byte
        size = 1
        for depth in range(self.depth):
            active = active[lengths[active] > depth]
            level, inverse = np.unique(
                nodes[active] * 256 + data[starts[active] + depth], return_inverse=True
            )
            nodes[active] = size + inverse
            size += len(level)
            edges.append(level)
        self._parents, labels = np.divmod(np.concatenate(edges), 256)
        self.labels = labels.astype(np.uint8)
        self.first: Ints = np.searchsorted(self._parents, np.arange(size + 1)).astype(np.int32)
        self.token: Ints = np.full(size, NO_TOKEN, np.int32)
        self.token[nodes] = np.arange(len(texts))
        shared = defaultdict(list)
        for index in np.flatnonzero((np.bincount(nodes)[nodes] > 1) & (nodes > 0)).tolist():
            shared[nodes[index]].append(index)
        self.twins = {NO_TOKEN - 1 - number: ids for number, ids in enumerate(shared.values())}
        self.token[list(shared)] = list(self.twins)
        self.token[0] = NO_TOKEN
        self.spans, self.below = np.empty((size, 3), np.int32), np.zeros((size, 2), np.int64)
        counts = np.bincount(nodes, minlength=size).astype(np.int32)
        kernels.summarise(self._parents, self.labels, counts, self.spans, self.below)
        self.order: Ints = np.argsort(self.spans[nodes, 0], kind="stable").astype(np.int32)
        self._data, self._lengths = data, lengths
        self._holders: dict[bytes, Ints] = {}
        self._after_letters: dict[bytes, bool] = {}
        self._forks: dict[bytes, bytes] = {}

    def leads_to(self, follow: bytes) -> bytes:
        """For each node, whether one of the bytes in `follow` leads on from it."""
        if follow not in self._forks:
            flags = np.zeros(len(self.labels), np.uint8)
            flags[self._parents[1:][np.isin(self.labels[1:], list(follow))]] = 1
            self._forks[follow] = flags.tobytes()
        return self._forks[follow]

    def holders(self, some: bytes) -> Ints:
        """A row of a bitmask, of the tokens that hold one of the bytes in `some`."""
        if some not in self._holders:
            tokens = np.arange(len(self._lengths), dtype=np.int32)
            bits = np.zeros((len(tokens) + 31) // 32, np.int32)
            kernels.set_bits(bits, np.repeat(tokens, self._lengths)[np.isin(self._data, list(some))])
            self._holders[some] = bits
        return self._holders[some]

    def has_after_alphanumeric(self, some: bytes) -> bool:
        """Whether a token has one of these bytes right after a letter or a digit. For a quote, few have."""
        if some not in self._after_letters:
            before = self.labels[np.frombuffer(self.leads_to(some), np.bool_)].tobytes()
            self._after_letters[some] = any(bytes((byte,)).isalnum() for byte in set(before))
        return self._after_letters[some]

    def ids(self, tokens: Ints) -> Ints:
        """Values of `token` as plain ids."""
        if not self.twins:
            return tokens
        twins = [index for token in tokens[tokens < NO_TOKEN].tolist() for index in self.twins[token]]
        return np.concatenate([tokens[tokens >= 0], np.array(twins, np.int32)])
