"""What a run shows of itself: phase timers, the kernel monitor, TensorBoard and the console."""
