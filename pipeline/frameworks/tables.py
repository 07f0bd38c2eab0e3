"""Finding a module's tables: the grids and embeddings, of which a sample reads only a few entries."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

# How the names of autograd's nodes start, for the operators that read their first operand at an index.
READERS = ("Embedding", "GridSampler", "CudnnGridSampler", "IndexBackward", "IndexSelect", "Gather", "TakeBackward")


def _nodes_from(root: Node | None) -> Iterator[Node]:
    """Yield a node of autograd's graph, and all that it was computed from."""
    seen = set()
    stack = [root]
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            stack.extend(operand for operand, _ in node.next_functions)


def _is_reader(node: Node) -> bool:
    return node.name().startswith(READERS)


def tables_of(module: nn.Module, examples: Tensor) -> list[nn.Parameter]:
    """Return the parameters that the module reads at an index, as they are or after work that no sample has part in.

    Indexing a layer's activations does not count. Those depend on the inputs [N, inputs], or on another look-up.
    """
    inputs = examples.clone().requires_grad_()
    with torch.enable_grad():
        outputs = module(inputs.clone())

    found: set[int] = set()
    for reader in filter(_is_reader, _nodes_from(outputs.grad_fn)):
        source = list(_nodes_from(reader.next_functions[0][0]))
        leaves = {id(node.variable) for node in source if hasattr(node, "variable")}
        if id(inputs) not in leaves and not any(map(_is_reader, source)):
            found |= leaves
    return [parameter for parameter in module.parameters() if id(parameter) in found]
