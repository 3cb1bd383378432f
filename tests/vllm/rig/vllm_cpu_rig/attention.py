"""Causal attention over the paged cache in plain torch, one request at a time."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionImpl,
    AttentionMetadataBuilder,
    CommonAttentionMetadata,
)
from vllm.v1.kv_cache_layout import KVCacheLayout


@dataclass
class Span:
    """One request's share of a step."""

    rows: slice  # its rows in the batch
    slots: torch.Tensor  # cache slot of every token so far, the new ones last
    visible: torch.Tensor  # [new tokens, all tokens]


class Builder(AttentionMetadataBuilder[list[Span]]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> list[Span]:
        batch, page = common_attn_metadata, self.kv_cache_spec.block_size
        edges = batch.query_start_loc.tolist()
        spans = []
        for i, total in enumerate(batch.seq_lens[: batch.num_reqs].tolist()):
            at = torch.arange(total)
            slots = batch.block_table_tensor[i].long()[at // page] * page + at % page
            new = at[total - (edges[i + 1] - edges[i]) :]
            spans.append(Span(slice(edges[i], edges[i + 1]), slots, at <= new[:, None]))
        return spans


class Impl(AttentionImpl[list[Span]]):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if alibi_slopes or sliding_window or logits_soft_cap:
            raise NotImplementedError("the rig has full causal attention only")
        self.num_heads, self.head_size, self.scale = num_heads, head_size, scale
        self.kv_cache_dtype = kv_cache_dtype

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: list[Span] | None,
        output: torch.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> torch.Tensor:
        if not attn_metadata:  # a profiling run
            return output.zero_()
        _, heads, _, width = kv_cache.shape
        cache = kv_cache.transpose(1, 2).view(-1, heads, width)  # one row per slot
        fresh = torch.cat((key, value), dim=-1)
        # Write first: with prefix caching a request reads what another adds in this step.
        for span in attn_metadata:
            cache[span.slots[-len(span.visible) :]] = fresh[span.rows]
        for span in attn_metadata:
            k, v = cache.index_select(0, span.slots).transpose(0, 1)[None].chunk(2, -1)
            q = query[span.rows].transpose(0, 1)[None]
            mixed = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, attn_mask=span.visible, scale=self.scale, enable_gqa=True
            )
            output[span.rows] = mixed[0].transpose(0, 1)
        return output


class Backend(AttentionBackend):
    supported_dtypes: ClassVar = [torch.float32, torch.bfloat16]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[KVCacheLayout, ...]:
        return (KVCacheLayout.LBNHC,)
