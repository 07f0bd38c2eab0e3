"""The optimizer of the grids and embeddings in a user's network: Adagrad (Duchi et al. 2011).

Each entry moves against its gradient, divided by the root of the sum of all its squared gradients so far. So a fine
grid's entry, which few samples reach, takes long steps, and a coarse grid's takes short ones. An entry without a
gradient stays as it is. A sparse gradient thus gives the same step as a dense one, at the cost of its own rows alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.model.layout import CHANNELS

# The sums start at the square of this, in units of one sample's error. An entry that a sample barely touches then
# barely moves.
DAMPING = 0.1


def initial_squares(tables: Sequence[Tensor], batch_size: int) -> list[Tensor]:
    """Return each table's sums before the first step. The loss is a mean over a batch's samples and channels."""
    return [torch.full_like(table.detach(), (DAMPING / (CHANNELS * batch_size)) ** 2) for table in tables]


def descend(table: Tensor, squares: Tensor, gradient: Tensor, rate: Tensor) -> None:
    """Take one step, in place."""
    if not (gradient.is_sparse and gradient.sparse_dim() == 1):
        gradient = gradient.to_dense()
        squares.addcmul_(gradient, gradient)
        table.addcmul_(gradient, squares.rsqrt().mul_(-rate))
        return
    gradient = gradient.coalesce()
    (rows,), of_rows = gradient.indices(), gradient.values()
    sums = squares.index_select(0, rows).addcmul_(of_rows, of_rows)
    squares.index_copy_(0, rows, sums)
    table.index_copy_(0, rows, table.index_select(0, rows).addcmul_(of_rows, sums.rsqrt_().mul_(-rate)))
