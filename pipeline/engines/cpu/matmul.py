"""The two matrix products that a step spends its time in. Each keeps a block of its result in registers."""

import numpy as np

from pipeline.engines.cpu.intrinsics import (
    LANES,
    STRIP,
    add_sums,
    fma,
    load_register,
    load_strip,
    native,
    store,
    unless_negative,
    zero_register,
    zero_strip,
)

# What `multiply` does to its result.
PLAIN, RELU, GATED = range(3)
# The block of `add_outer_products`.
BLOCK_ROWS, BLOCK_COLUMNS = 3, 4


@native()
def multiply(out: np.ndarray, a: np.ndarray, b: np.ndarray, columns: int, finish: int, gate: np.ndarray) -> None:
    """out[:, :columns] = a @ b[:, :columns]; then ReLU, or zero where `gate` is not positive.

    `a` may be a transposed view. The rows of `out` and `b` need room for whole strips.
    """
    last = a.shape[0] - 1
    for i0 in range(0, last + 1, 4):
        # Past the end, the last row is computed again: cheaper than a branch.
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        for j in range(0, columns, STRIP):
            sum0 = sum1 = sum2 = sum3 = zero_strip()
            for k in range(a.shape[1]):
                strip = load_strip(b, k, j)
                sum0 = fma(a[np.uintp(i0), k], strip, sum0)
                sum1 = fma(a[np.uintp(i1), k], strip, sum1)
                sum2 = fma(a[np.uintp(i2), k], strip, sum2)
                sum3 = fma(a[np.uintp(i3), k], strip, sum3)
            if finish == RELU:
                sum0, sum1 = unless_negative(sum0, sum0), unless_negative(sum1, sum1)
                sum2, sum3 = unless_negative(sum2, sum2), unless_negative(sum3, sum3)
            elif finish == GATED:
                sum0 = unless_negative(load_strip(gate, i0, j), sum0)
                sum1 = unless_negative(load_strip(gate, i1, j), sum1)
                sum2 = unless_negative(load_strip(gate, i2, j), sum2)
                sum3 = unless_negative(load_strip(gate, i3, j), sum3)
            store(out, i0, j, sum0)
            store(out, i1, j, sum1)
            store(out, i2, j, sum2)
            store(out, i3, j, sum3)


@native()
def add_outer_products(out: np.ndarray, a: np.ndarray, b: np.ndarray, columns: int) -> None:
    """out += a[:, :columns] @ b[:, :columns].T, where `out` is made of whole blocks and `columns` of whole strips."""
    for i in range(0, out.shape[0], BLOCK_ROWS):
        for j in range(0, out.shape[1], BLOCK_COLUMNS):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = s20 = s21 = s22 = s23 = zero_register()
            for k in range(0, columns, LANES):
                a0, a1, a2 = load_register(a, i, k), load_register(a, i + 1, k), load_register(a, i + 2, k)
                x = load_register(b, j, k)
                s00, s10, s20 = fma(a0, x, s00), fma(a1, x, s10), fma(a2, x, s20)
                x = load_register(b, j + 1, k)
                s01, s11, s21 = fma(a0, x, s01), fma(a1, x, s11), fma(a2, x, s21)
                x = load_register(b, j + 2, k)
                s02, s12, s22 = fma(a0, x, s02), fma(a1, x, s12), fma(a2, x, s22)
                x = load_register(b, j + 3, k)
                s03, s13, s23 = fma(a0, x, s03), fma(a1, x, s13), fma(a2, x, s23)
            add_sums(out, i, j, s00, s01, s02, s03)
            add_sums(out, i + 1, j, s10, s11, s12, s13)
            add_sums(out, i + 2, j, s20, s21, s22, s23)
