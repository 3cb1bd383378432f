"""Bookkeeping of KV slots. ``table[row, position]`` is the slot that holds a token."""

import ctypes

import torch
from torch import Tensor


def assign_req_to_token_pool_cpu(
    rows: Tensor, table: Tensor, starts: Tensor, ends: Tensor, slots: Tensor, _width: int
) -> None:
    """Deal ``slots`` out over each row's span."""
    used = 0
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=False):
        table[row, start:end] = slots[used : used + end - start]
        used += end - start


def assign_extend_cache_locs_cpu(
    rows: Tensor, table: Tensor, starts: Tensor, ends: Tensor, out: Tensor, _width: int
) -> None:
    """Gather each row's span into the front of ``out``."""
    slots = torch.cat([table[row, start:end] for row, start, end in zip(rows, starts, ends, strict=False)])
    out[: len(slots)] = slots


def assign_draft_cache_locs_contiguous_cpu(
    rows: Tensor, table: Tensor, lengths: Tensor, out: Tensor, width: int, topk: int, steps: int
) -> None:
    """Gather the slots that follow each sequence, one per draft branch and step."""
    assign_extend_cache_locs_cpu(rows, table, lengths, lengths + topk * steps, out, width)


def build_draft_decode_metadata_cpu(
    table: Tensor, rows: Tensor, lengths: Tensor, topk: int, steps: int, _width: int
) -> Tensor:
    """Return a table with one row per draft branch: the shared prefix, then its own slots."""
    branches = table[rows].repeat_interleave(topk, dim=0)
    for i, (row, length) in enumerate(zip(rows.tolist(), lengths.tolist(), strict=False)):
        own = table[row, length : length + topk * steps].view(topk, steps)
        branches[i * topk : (i + 1) * topk, length : length + steps] = own
    return branches


def fill_accept_out_cache_loc_cpu(accepted: Tensor, slots: Tensor, out: Tensor) -> None:
    """Gather the slots of the accepted draft nodes into the front of ``out``."""
    nodes = accepted[accepted >= 0]
    out[: len(nodes)] = slots[nodes]


def copy_all_layer_kv_cache_cpu(bases: Tensor, sizes: Tensor, to: Tensor, source: Tensor) -> None:
    """Copy slots within every buffer, each given by its address and its bytes per slot."""
    for base, size in zip(bases.tolist(), sizes.tolist(), strict=False):
        entries = [ctypes.string_at(base + slot * size, size) for slot in source.tolist()]
        for slot, entry in zip(to.tolist(), entries, strict=False):
            ctypes.memmove(base + slot * size, entry, size)
