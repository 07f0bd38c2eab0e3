"""Bringing a varying model's coarser levels and sampling lobes up to date, after a user has trained it further."""

import numpy as np

from pipeline.lobe_fitting import heads
from pipeline.lobe_fitting.coarse_levels import with_rebuilt_levels
from pipeline.model.model_file import Model


def refreshed(model: Model, before: Model) -> Model:
    """Return the model with levels and lobes that suit its weights and latents. `before` is what the user loaded."""
    texture = model.encoding.latents.texture
    old_texture = before.encoding.latents.texture
    has_new_weights = not np.array_equal(model.flat_weights(), before.flat_weights())
    has_new_texels = bool(texture and old_texture and not np.array_equal(texture.texels, old_texture.texels))
    if not (has_new_weights or has_new_texels):
        return model
    if old_texture:
        model = with_rebuilt_levels(model, old_texture, has_new_weights)
    return model.replace(mixture=heads.refit_sampling_head(model))
