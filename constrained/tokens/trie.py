"""The vocabulary as a flat trie, for numba's scans and Python's short walks alike."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..automaton.spelling import whole_characters
from . import kernels, scans
from .scans import FIRST, LABEL, NO_TOKEN, TOKEN

Ints = NDArray[np.int32]


class Trie:
    """Nodes are numbered level by level from the root, 0. Each has a row of `nodes`, so that a step reads one place.

    Its children run from its FIRST to the next node's. LABEL is the byte that leads to it, and TOKEN the id that
    ends there, or NO_TOKEN. If any ids have the same bytes, `twins` has for each the next, or NO_TOKEN.

    `order` has the ids sorted by their bytes. `spans[n]` says where in it n's own begin, where those below n
    begin, and where they end; and then how many characters are begun on the way to n. `lengths` has that count for
    each in `order`. `below[n]` has the set of what lies below n, as `scans` describes it, the longest path
    from n, and the number of tokens there.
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
        self.nodes: Ints = np.full((size + 1, 3), NO_TOKEN, np.int32)
        self.nodes[:, FIRST] = np.searchsorted(self._parents, np.arange(size + 1))
        self.nodes[:size, LABEL] = labels
        self.spans, self.below = np.empty((size, 4), np.int32), np.zeros((size, 4), np.int64)
        self.below[nodes[[whole_characters(text) < len(text) for text in texts]], 0] = scans.ODD
        counts = np.bincount(nodes, minlength=size).astype(np.int32)
        scans.summarise(self._parents, self.nodes, counts, self.spans, self.below)
        self.order: Ints = np.argsort(self.spans[nodes, 0], kind="stable").astype(np.int32)
        ends = nodes[self.order]
        self.lengths: Ints = self.spans[ends, 3]
        has_twin = np.append((ends[1:] == ends[:-1]) & (ends[1:] > 0), False)
        is_first = (ends > 0) & ~np.roll(has_twin, 1)
        self.nodes[ends[is_first], TOKEN] = self.order[is_first]
        self.twins: Ints = np.full(len(texts) * has_twin.any(), NO_TOKEN, np.int32)
        self.twins[self.order[has_twin]] = self.order[np.roll(has_twin, 1)]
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
