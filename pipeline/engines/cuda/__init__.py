"""The engines for NVIDIA GPUs. All but the graph itself also runs on a CPU, where it is tested."""
