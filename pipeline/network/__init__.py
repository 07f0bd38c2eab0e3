"""The network: its inputs, the MLP, the losses and the model file."""
