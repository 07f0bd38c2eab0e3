"""What references with textures need: their images, and how those repeat over uv."""
