"""Attention over a prefix tree in blocks of nodes, each of which reads only the keys of its own ancestors.

One mask over a tree of N nodes costs N * N pairs of query and key, though nearly all of them are masked. Take a prompt
of 100 tokens with 200 replies of 50: N is 10,100, which makes 102 million pairs. With one block for each reply, there
are 100 * 100 + 200 * 50 * 150 pairs, or 1.5 million. The pairs left out all had a weight of 0, so the result is equal.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from training.models.plain_path import additive_mask
from training.models.prefix_tree import PrefixTree

IMPLEMENTATION = "prefix_tree"
# What it costs to gather one key for a block, in masked pairs. A GPU would rather mask many than start another kernel.
CPU_KEY_COST = 20
GPU_KEY_COST = 20_000
KEYS_PER_CALL = 128  # One more call of attention costs as much as gathering this many keys.
NO_NODES = np.empty(0, dtype=np.int32)


class Block(NamedTuple):
    nodes: range
    keys: np.ndarray  # the nodes and their ancestors


@dataclass(frozen=True)
class BlockMasks:
    """The blocks of one forward pass, as every layer's attention takes them."""

    keys: Tensor  # those of each block in turn
    masks: list[Tensor]  # for each block, its nodes by its keys


def split_into_blocks(tree: PrefixTree, nodes: range, key_cost: float) -> list[Block]:
    """Cuts the nodes into consecutive blocks. One ends when its masked pairs cost more than a new block would."""
    blocks = []
    start = nodes.start
    is_key = np.zeros(nodes.stop, dtype=bool)
    key_count = unmasked_pairs = 0
    for node in nodes:
        parent = tree.parents[node]
        own_pairs = tree.length_at(node)
        ancestors = NO_NODES if parent >= start else tree.path(parent)  # Those in the block have theirs as keys.
        key_count += 1 + (len(ancestors) and len(ancestors) - int(np.count_nonzero(is_key[ancestors])))
        unmasked_pairs += own_pairs
        if (node + 1 - start) * key_count - unmasked_pairs > key_cost * (own_pairs + KEYS_PER_CALL):
            blocks.append(Block(range(start, node), np.flatnonzero(is_key)))
            start = node
            is_key[:] = False
            ancestors = tree.path(parent)
            key_count = unmasked_pairs = own_pairs
        if len(ancestors):
            is_key[ancestors] = True
        is_key[node] = True
    return [*blocks, Block(range(start, nodes.stop), np.flatnonzero(is_key))]


def block_attention(tree: PrefixTree, nodes: range, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    """A `TreeAttention` for a model that has been through `enable_block_attention`."""
    blocks = split_into_blocks(tree, nodes, CPU_KEY_COST if device.type == "cpu" else GPU_KEY_COST)
    keys = torch.from_numpy(np.concatenate([block.keys for block in blocks])).to(device)
    masks = [additive_mask(tree, block.nodes, block.keys, dtype, device) for block in blocks]
    # Never read, and takes no memory. Without a 4D mask, the model would build one of its own.
    placeholder = torch.zeros((), dtype=dtype, device=device).expand(len(nodes), nodes.stop)
    return {"attention_mask": placeholder[None, None], "tree_blocks": BlockMasks(keys, masks)}


def enable_block_attention(causal_lm: Any) -> None:
    """Switches a model from SDPA to `_attend`, if it hands extra keyword arguments on to its attention function."""
    if causal_lm.config._attn_implementation == "sdpa" and causal_lm.is_backend_compatible():
        causal_lm.set_attn_implementation(IMPLEMENTATION)


def avoid_cudnn_attention() -> None:
    """Keeps SDPA off cuDNN, which torch tries first on cards of compute capability 9 and 10, such as an H100.

    cuDNN builds and keeps a graph for each new shape, and sampling has a new shape at every token. The switch is for
    the whole process, since gradient checkpointing repeats a pass later on, and has to get the same kernel.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    tree_blocks: BlockMasks | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """An attention function of transformers, which is SDPA in any pass that brings no `tree_blocks`.

    The inputs are (1, heads, nodes, head size), and the output is (1, nodes, heads, head size).
    """
    if tree_blocks is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    masks = tree_blocks.masks
    node_counts = [block_mask.shape[0] for block_mask in masks]
    key_counts = [block_mask.shape[1] for block_mask in masks]
    kv_heads = key.shape[1]
    queries_per_kv_head = query.shape[1] // kv_heads
    # Key heads take the place of the batch, so that keys and values are not copied for each of their query heads.
    queries = query[0].unflatten(0, (kv_heads, -1)).split(node_counts, dim=2)
    keys = key[0].index_select(1, tree_blocks.keys).split(key_counts, dim=1)
    values = value[0].index_select(1, tree_blocks.keys).split(key_counts, dim=1)
    scale = options.get("scaling") or query.shape[-1] ** -0.5

    outputs = []
    for block_query, block_key, block_value, block_mask in zip(queries, keys, values, masks, strict=True):
        output = torch.nn.functional.scaled_dot_product_attention(
            block_query,
            block_key[:, None].expand(-1, queries_per_kv_head, -1, -1),
            block_value[:, None].expand(-1, queries_per_kv_head, -1, -1),
            block_mask,
            scale=scale,
        )
        outputs.append(output.permute(2, 0, 1, 3))
    return torch.cat(outputs).flatten(1, 2)[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
