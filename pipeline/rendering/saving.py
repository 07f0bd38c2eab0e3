"""Writing a plugin whose weights or latents were optimised back to a model file."""

import dataclasses

import mitsuba as mi

from pipeline.files import PathLike
from pipeline.lobe_fitting.lobe_fit import fit_lobes
from pipeline.model.model_file import Model
from pipeline.references.surface import Surface
from pipeline.rendering import energy

OPTIMISED = " (optimised)"


def _optimised_record(record: dict[str, object]) -> dict[str, object]:
    """The model is no longer a fit of its material, so it loses that one's fingerprint, and its verdict."""
    name = str(record["name"]).removesuffix(OPTIMISED) + OPTIMISED
    optimised: dict[str, object] = {"name": name, "fingerprint": None}
    return optimised | {key: record[key] for key in ("source", "holds_outside") if key in record}


def save_optimised(bsdf: "mi.BSDF", model: Model, before: Model, path: PathLike) -> None:
    """Write a model with new lobes and coarser levels. `bsdf` is its plugin, and `before` is what the user loaded."""
    model = model.replace(material=_optimised_record(model.material))
    encoding = model.encoding
    support = encoding.support
    if encoding.latents:
        from pipeline.lobe_fitting.refreshing import refreshed  # It imports PyTorch, which a render does not need.

        refreshed(model, before).save(path)
        return
    if not (support.front or support.back):  # It has no sampling lobes.
        model.save(path)
        return
    mixture = fit_lobes(Surface(bsdf), support, encoding.is_isotropic)
    if model.mixture and model.mixture.learned_count:  # Analytic lobes did not suit it, so it keeps its own.
        mixture = dataclasses.replace(model.mixture, albedo=mixture.albedo)
    model.replace(mixture=mixture).save(path)
    energy.warn_of_gain(energy.largest_albedo(bsdf, support))
