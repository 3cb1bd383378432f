"""Plain PyTorch stand-ins for the CPU kernels SGLang calls. Slow, single rank, tests only."""

from types import SimpleNamespace

import torch

from . import attention, sampling
from .cache import (
    assign_draft_cache_locs_contiguous_cpu,
    assign_extend_cache_locs_cpu,
    assign_req_to_token_pool_cpu,
    build_draft_decode_metadata_cpu,
    copy_all_layer_kv_cache_cpu,
    fill_accept_out_cache_loc_cpu,
)
from .speculative import (
    build_tree_kernel_efficient_cpu,
    fill_bonus_tokens_cpu,
    rotate_input_ids_cpu,
    verify_tree_greedy_cpu,
)

__all__ = [
    "assign_draft_cache_locs_contiguous_cpu",
    "assign_extend_cache_locs_cpu",
    "assign_req_to_token_pool_cpu",
    "build_draft_decode_metadata_cpu",
    "build_tree_kernel_efficient_cpu",
    "copy_all_layer_kv_cache_cpu",
    "fill_accept_out_cache_loc_cpu",
    "fill_bonus_tokens_cpu",
    "rotate_input_ids_cpu",
    "verify_tree_greedy_cpu",
]

# SGLang looks these up as attributes of the operator namespace, so functions will do.
torch.ops.sgl_kernel.decode_attention_cpu = attention.decode
torch.ops.sgl_kernel.extend_attention_cpu = attention.extend
torch.ops.sgl_kernel.murmur_hash32_cpu = SimpleNamespace(default=sampling.hash32)
