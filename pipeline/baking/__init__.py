"""Baking: computing a material's latents from its own values, before training."""
