"""Attention over a prefix tree, in blocks that each read only their own ancestors.

One mask over the whole tree costs the square of its size, though nearly all of it is masked.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from training.models.prefix_tree import PrefixTree

NAME = "prefix_tree"
# What a block's key costs to fetch, in masked pairs. A GPU would rather mask many than start another kernel.
SLACK = {"cpu": 20}
SLACK_ELSEWHERE = 20_000


def additive_mask(tree: PrefixTree, nodes: range, keys: list[int] | range, like: Tensor) -> Tensor:
    hidden = torch.from_numpy(~tree.visibility(nodes, keys)).to(like.device)
    return like.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(like.dtype).min)


@dataclass(frozen=True)
class Blocks:
    keys: Tensor  # those of each block in turn
    masks: list[Tensor]  # for each block, its nodes by its keys

    @classmethod
    def of(cls, tree: PrefixTree, nodes: range, like: Tensor) -> "Blocks":
        blocks = tree.blocks(nodes, SLACK.get(like.device.type, SLACK_ELSEWHERE))
        keys = torch.tensor([key for _, own in blocks for key in own], device=like.device)
        return cls(keys, [additive_mask(tree, *block, like) for block in blocks])


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, tree_blocks: Blocks | None = None, **options: Any
) -> tuple[Tensor, None]:
    if tree_blocks is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    masks, size = tree_blocks.masks, query.shape[-1]
    nodes, keys = ([each.shape[axis] for each in masks] for axis in (0, 1))
    # Query heads that share a key head stand in its batch, so that keys and values are not copied for each.
    queries = query[0].unflatten(0, (key.shape[1], -1)).split(nodes, dim=2)
    own_keys, own_values = (each[0].index_select(1, tree_blocks.keys).split(keys, dim=1) for each in (key, value))
    scale = options.get("scaling") or size**-0.5
    outputs = [
        torch.nn.functional.scaled_dot_product_attention(
            q, k[:, None].expand(-1, q.shape[1], -1, -1), v[:, None].expand(-1, q.shape[1], -1, -1), m, scale=scale
        ).permute(2, 0, 1, 3)
        for q, k, v, m in zip(queries, own_keys, own_values, masks, strict=True)
    ]
    return torch.cat(outputs).flatten(1, 2)[None], None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, sdpa_mask)
