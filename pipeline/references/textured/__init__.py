"""What references with textures need: their images, how those repeat over uv, and sums over texels."""
