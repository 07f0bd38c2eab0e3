"""PyTorch's operators that read at a computed index, by their ATen names.

Each comes down to `looked_up`. What it reads from is nearly always the same for every sample, and becomes a table.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pipeline.errors import Uncapturable
from pipeline.frameworks.operators import ARITHMETIC
from pipeline.frameworks.whole_operators import is_whole
from pipeline.frameworks.wires import Operand, WholeWires, Wires
from pipeline.model.whole_numbers import SIGN_BIT

Source = Wires | Tensor

BILINEAR, NEAREST = 0, 1  # ATen's numbers for the modes of `grid_sample`
ZEROS, BORDER, REFLECTION = 0, 1, 2  # and for its kinds of padding
SUM, MEAN = 0, 1  # and for the modes of `embedding_bag`
MAX_CHOICES = 256  # among a sample's own numbers. Each is tested in turn.
LARGEST_EXACT = 2**24  # of the integers that a float32 holds


def _shape_of(source: Source) -> torch.Size:
    return source.ids.shape if isinstance(source, Wires) else source.shape


def _rearranged(x: Any, move: Callable[[Tensor], Tensor]) -> Any:
    return x.like(move(x.ids)) if isinstance(x, Wires) else move(x)


def _chosen(choices: Sequence[Wires], index: Wires) -> Wires:
    """Return choices[index], for choices that differ from sample to sample."""
    if len(choices) > MAX_CHOICES:
        raise Uncapturable(f"it chooses among over {MAX_CHOICES} of a sample's own values by a computed index")
    position = index.builder.lift(index)
    result = choices[0].like(choices[0].ids.expand(torch.broadcast_shapes(choices[0].ids.shape, index.ids.shape)))
    for number, choice in enumerate(choices[1:]):
        is_past = position - number
        if isinstance(result, WholeWires):
            result = result + (choice - result) * is_past.apply("if_positive", 1, 0)
        else:
            result = is_past.apply("if_positive", choice, result)
    return result


def _rows_of(table: Tensor, row: WholeWires) -> Wires:
    """Return the rows [..., columns] of a constant table [rows, columns]."""
    builder = row.builder
    if is_whole(table) and table.abs().max() > LARGEST_EXACT:
        raise Uncapturable(f"it reads a table of integers over {LARGEST_EXACT:,}")
    ids = builder.add("look_up", [builder.value(row.ids)], builder.table(table))
    found = Wires(builder, ids.view(*row.ids.shape, -1))
    return builder.whole(found) if is_whole(table) else found


def looked_up(source: Source, indices: dict[int, Operand]) -> Wires:
    """Index some dimensions of `source`. The result has the indices' common shape, and then the other dimensions."""
    builder = next(x.builder for x in (source, *indices.values()) if isinstance(x, Wires))
    shape = _shape_of(source)
    (_, first), *others = indices.items()
    row = builder.whole(first)
    for dim, index in others:
        row = row * shape[dim] + index

    rest = [size for dim, size in enumerate(shape) if dim not in indices]
    in_front = list(range(len(indices)))
    table = _rearranged(source, lambda x: x.movedim(list(indices), in_front).reshape(-1, torch.Size(rest).numel()))
    if isinstance(table, Wires):
        found = _chosen([table.like(ids) for ids in table.ids], row.like(row.ids[..., None]))
    else:
        found = _rows_of(table, row)
    return found.like(found.ids.reshape([*row.ids.shape, *rest]))


def _from_the_start(index: Source, size: int) -> Source:
    """A negative index counts from the end."""
    if not is_whole(index):
        raise Uncapturable("it indexes by a mask, so the shape of a tensor depends on the sample. Use torch.where")
    if isinstance(index, Tensor):
        return index % size
    return index + ((index.builder.whole(index) >> SIGN_BIT) & size)


def _placed(found: Wires, dim: int, rest: int) -> Wires:
    """Move the dimensions that came from the indices to `dim`. `rest` others follow them."""
    count = found.ids.ndim - rest
    return found.like(found.ids.movedim(list(range(count)), list(range(dim, dim + count))))


def _index(source: Source, indices: Sequence[Source | None]) -> Wires:
    """As in NumPy, neighbouring indices leave their shape in their place, and others put it first."""
    shape = _shape_of(source)
    given = {dim: _from_the_start(index, shape[dim]) for dim, index in enumerate(indices) if index is not None}
    are_neighbours = max(given) - min(given) < len(given)
    return _placed(looked_up(source, dict(given)), min(given) if are_neighbours else 0, len(shape) - len(given))


def _index_select(source: Source, dim: int, index: Wires) -> Wires:
    dims = len(_shape_of(source))
    return _placed(looked_up(source, {dim % dims: index.like(index.ids.view(-1))}), dim % dims, dims - 1)


def _gather(source: Source, dim: int, index: Wires, sparse_grad: bool = False) -> Wires:
    shape = index.ids.shape
    dim %= len(shape)
    if isinstance(source, Wires):
        reached = source.ids[tuple(slice(None if axis == dim else size) for axis, size in enumerate(shape))]
        return _chosen([source.like(ids) for ids in reached.split(1, dim)], index)
    places: dict[int, Operand] = dict(enumerate(torch.meshgrid(*map(torch.arange, shape), indexing="ij")))
    return looked_up(source, places | {dim: index})


def _take(source: Source, index: Wires) -> Wires:
    return _index(_rearranged(source, torch.flatten), [index])


def _embedding_bag(
    table: Source,
    index: Wires,
    offsets: Tensor,
    scales_gradient: bool = False,
    mode: int = SUM,
    is_sparse: bool = False,
    weights: Operand | None = None,
    includes_last_offset: bool = False,
    padding: int = -1,
) -> list[Wires]:
    """Sum or average the rows in each bag. The index is flat, and each bag starts at one of the offsets."""
    if isinstance(offsets, Wires) or mode not in (SUM, MEAN) or padding >= 0:
        raise ValueError("a graph has only sums and means, of bags that are fixed")
    rows = looked_up(table, {0: index})
    if weights is not None:
        rows = rows * _rearranged(weights, lambda x: x[:, None])
    bags = [rows.like(ids) for ids in rows.ids.tensor_split(offsets[1 : len(offsets) - includes_last_offset].tolist())]
    return [rows.like(torch.stack([(bag.sum([0]) if mode == SUM else bag.mean([0])).ids for bag in bags]))]


def _texel_position(x: Wires, size: int, padding: int, align_corners: bool) -> Wires:
    """Turn a coordinate from -1 to 1 into one that is whole at the centres of the texels."""
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    x = (x + 1) * (span / 2)
    if padding == REFLECTION and span:
        x = (x - (x / (2 * span) + 0.5).apply("floor") * (2 * span)).apply("abs")
    x = x + low
    return x if padding == ZEROS else ARITHMETIC["clamp"](x, 0, size - 1)  # type: ignore[return-value]


def _grid_sample(image: Source, grid: Wires, mode: int, padding: int, align_corners: bool) -> Wires:
    """Read images [B, C, H, W] at a grid [B, ..., 2], or volumes likewise. Each axis adds a dimension for its taps."""
    if mode not in (BILINEAR, NEAREST):
        raise Uncapturable("it uses grid_sample's bicubic mode, which a graph lacks")
    batch, _, *sizes = _shape_of(image)
    axes = len(sizes)
    indices: dict[int, Operand] = {0: torch.arange(batch).view(-1, *[1] * 2 * axes)}
    weight = grid.operand(1)
    for axis, size in enumerate(sizes):
        coordinate = grid.like(grid.ids[..., axes - 1 - axis][(..., *[None] * axes)])  # The grid has x first.
        x = _texel_position(coordinate, size, padding, align_corners)
        taps: Any = ARITHMETIC["round"](x)
        if mode == BILINEAR:
            taps = x.apply("floor") + torch.tensor([0.0, 1.0]).view(2, *[1] * (axes - 1 - axis))
            weight = weight * (1 - (x - taps).apply("abs"))
        inside: Any = ARITHMETIC["clamp"](taps, 0, size - 1)
        if padding == ZEROS:
            weight = (taps - inside).apply("abs").apply("if_positive", 0, weight)
        indices[2 + axis] = inside

    texels = looked_up(image, indices)
    total = (texels * weight.like(weight.ids[..., None])).sum(range(-axes - 1, -1))
    return total.like(total.ids.movedim(-1, 1))


# These apply where an operand after the first depends on the sample.
LOOK_UPS: dict[str, Callable[..., Wires | list[Wires]]] = {
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _embedding_bag),
    "embedding": lambda table, index, *options, **named: looked_up(table, {0: index}),
    "index": _index,
    "index_select": _index_select,
    "gather": _gather,
    "take": _take,
    "grid_sampler_2d": _grid_sample,
    "grid_sampler_3d": _grid_sample,
    "cudnn_grid_sampler": lambda image, grid: _grid_sample(image, grid, BILINEAR, ZEROS, align_corners=True),
}
