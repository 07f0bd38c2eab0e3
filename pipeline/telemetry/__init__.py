"""What a run shows of itself while it trains. docs/performance.md explains the panels that come of it.

clock.py times the phases of the loop, and kernels.py counts Dr.Jit's kernels. After each interval of steps,
reporter.py reads both, and writes to TensorBoard (board.py) and to the terminal (console.py).
"""
