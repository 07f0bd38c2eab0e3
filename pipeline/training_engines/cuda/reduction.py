"""The Triton kernel that sums the partial gradients and takes Adam's step. ../optimizers.py explains Adam."""

import triton
import triton.language as tl

from pipeline.training_engines import optimizers

EPSILON = tl.constexpr(optimizers.EPSILON)


@triton.jit
def reduce_and_descend(
    current: tl.tensor,  # int64 [1]: this step's index among the batches
    cursor: tl.tensor,  # int64 [1], written: the next step's
    partials: tl.tensor,  # [PROGRAMS, PARAMETERS + 1]: the parts of the gradient, each followed by its part of the loss
    rates: tl.tensor,  # [steps]
    step_losses: tl.tensor,  # [steps], written
    gradient: tl.tensor,  # [PARAMETERS], written
    weights: tl.tensor,  # [PARAMETERS], updated if ADAM
    mean: tl.tensor,  # likewise
    variance: tl.tensor,  # likewise
    PARAMETERS: tl.constexpr,
    PROGRAMS: tl.constexpr,  # of the kernel that wrote `partials`
    BLOCK: tl.constexpr,  # the columns of `partials` that each program of this kernel sums
    ADAM: tl.constexpr,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
) -> None:
    """Sum the partial gradients. The order is fixed and there are no atomics, so a run repeats bit for bit."""
    step = tl.load(current)
    tl.store(cursor, step + 1, mask=tl.program_id(0) == 0)

    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_weight = column < PARAMETERS
    old_mean = tl.load(mean + column, is_weight, other=0.0)
    old_variance = tl.load(variance + column, is_weight, other=0.0)
    old_weights = tl.load(weights + column, is_weight, other=0.0)

    # Sum this program's columns, BLOCK rows at a time.
    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first_row in range(0, PROGRAMS, BLOCK):
        row = first_row + tl.arange(0, BLOCK)[:, None]
        is_inside = (row < PROGRAMS) & (column[None, :] <= PARAMETERS)
        sums += tl.load(partials + row * (PARAMETERS + 1) + column[None, :], is_inside, other=0.0)
    total = tl.sum(sums, axis=0)

    # The last column is the loss, which goes to step_losses[step].
    tl.store(step_losses + step + column - PARAMETERS, total, mask=column == PARAMETERS)
    tl.store(gradient + column, total, is_weight)

    if ADAM:
        new_mean = old_mean + (1 - BETA1) * (total - old_mean)
        new_variance = old_variance + (1 - BETA2) * (total * total - old_variance)
        tl.debug_barrier()  # Several threads may hold one element. All must have read it before one writes.
        tl.store(mean + column, new_mean, is_weight)
        tl.store(variance + column, new_variance, is_weight)
        update = tl.load(rates + step) * new_mean / (tl.sqrt_rn(new_variance) + EPSILON)
        tl.store(weights + column, old_weights - update, is_weight)
