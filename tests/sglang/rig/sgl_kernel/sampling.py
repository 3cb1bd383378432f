"""What sampling with a seed needs. The hash is not MurmurHash, so a seed gives other tokens than on a GPU."""

import torch
from torch import Tensor


def hash32(seeds: Tensor, positions: Tensor, columns: Tensor) -> Tensor:
    """A row of random words for each seed and position."""
    rows = []
    for pair in zip(seeds.tolist(), positions.tolist(), strict=True):
        generator = torch.Generator().manual_seed(hash(pair))
        rows.append(torch.randint(1 << 32, (len(columns),), generator=generator))
    return torch.stack(rows).to(torch.uint32)
