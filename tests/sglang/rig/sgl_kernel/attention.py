"""Attention over the paged KV cache: no sliding window, logit cap or cross-attention."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def _attend(query: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None) -> Tensor:
    """Attend within one sequence; inputs and result are [tokens, heads, head size]."""
    q, k, v = (x.transpose(0, 1)[None] for x in (query, keys, values))
    result = scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    return result[0].transpose(0, 1)


def decode(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    _key_scale: float,
    _value_scale: float,
    out: Tensor,
    key: Tensor,
    value: Tensor,
    new_slots: Tensor,
    _scratch: Tensor,
    slot_table: Tensor,
    rows: Tensor,
    lengths: Tensor,
    scale: float,
    *_unsupported: object,
) -> None:
    """Store one new token per sequence and attend from it."""
    key_cache[new_slots] = key.reshape(-1, *key_cache.shape[1:])
    value_cache[new_slots] = value.reshape(-1, *value_cache.shape[1:])
    for i, length in enumerate(lengths.tolist()):
        slots = slot_table[rows[i], :length]
        out[i] = _attend(query[i : i + 1], key_cache[slots], value_cache[slots], scale, None)[0]


def extend(
    query: Tensor,
    _key: Tensor,
    _value: Tensor,
    out: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    _key_scale: float,
    _value_scale: float,
    slot_table: Tensor,
    rows: Tensor,
    lengths: Tensor,
    new_counts: Tensor,
    starts: Tensor,
    _longest: int,
    scale: float,
    *options: Tensor | None,
) -> None:
    """Attend from several stored tokens per sequence, causally or along a draft tree."""
    trees = options[-2]
    for i, length in enumerate(lengths.tolist()):
        count, start = int(new_counts[i]), int(starts[i])
        mask = torch.ones(count, length, dtype=torch.bool).tril(length - count)
        if trees is not None:
            mask[:, -count:] = trees.view(-1, count, count)[i]
        slots, new = slot_table[rows[i], :length], slice(start, start + count)
        out[new] = _attend(query[new], key_cache[slots], value_cache[slots], scale, mask)
