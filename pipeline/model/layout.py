"""The layout of a batch: one row for each sample, holding its inputs, its target's RGB and its scale."""

CHANNELS = 3


def row_length(inputs: int) -> int:
    """Rows are padded with zeros to whole packets of four, which Dr.Jit stores twice as fast."""
    return (inputs + CHANNELS + 1 + 3) // 4 * 4
