"""The speed benchmark, which times every method of training side by side in one run.

`suite` decides what is timed, `race` times it in `worker` processes, and `present` prints and plots the results.
The methods themselves are in `ours`, `by_hand`, `in_jax` and `pieces`. `commands` times whole commands instead.
"""
