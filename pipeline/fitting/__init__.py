"""What is fitted beside the network: its inputs and latents before training, and its lobes after."""
