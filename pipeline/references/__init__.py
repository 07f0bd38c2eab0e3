"""What a network is fitted to: the interface, its adapters, and the probe that learns what one is like."""
