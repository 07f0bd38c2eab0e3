"""The metrics of a fit. docs/quality.md defines each."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline import spherical
from pipeline.quality import images
from pipeline.references.rows import Rows

CONVERGED_NOISE = 0.015  # Rows with a SMAPE of noise under this are compared as they are.


@dataclass(frozen=True)
class Metrics:
    """Each is None where it does not apply. A run's summary stores the others under the same names."""

    # The errors of the values, on directions that training has not seen.
    smape: float | None = None
    log_error: float | None = None
    smape_cosine: float | None = None
    log_error_cosine: float | None = None
    smape_own: float | None = None
    log_error_own: float | None = None

    # Of a noisy reference: what its remaining noise would give a perfect fit.
    smape_noise: float | None = None
    albedo_noise: float | None = None

    # Physics.
    reciprocity_error: float | None = None
    reference_reciprocity_error: float | None = None
    albedo_error: float | None = None
    albedo_error_worst: float | None = None
    energy_gain: float | None = None
    reference_energy_gain: float | None = None

    # Pictures.
    psnr: float | None = None
    psnr_is_hidden_by_noise: bool | None = None  # No error could be seen, so the true PSNR may be far higher.
    render_error: float | None = None
    noise: float | None = None  # of a render with the fit's sampling, over that with the material's own
    left_out: float | None = None  # the fraction of the energy that is in delta lobes which the model lacks

    # Of a table.
    held_out_rows: int | None = None
    test_rows: int | None = None

    # Of a family or a collection.
    smape_worst: float | None = None
    psnr_worst: float | None = None
    each: dict[str, "Metrics"] | None = None

    # Of a texture.
    psnr_of_averaged_maps: float | None = None
    psnr_of_flat_maps: float | None = None  # Only a patch has this.
    render_error_coarse: float | None = None
    psnr_outside: float | None = None
    render_error_outside: float | None = None
    holds_outside: bool | None = None
    levels: dict[str, "Metrics"] | None = None

    # Of photographs. `psnr` is then that of the held-out ones, and `each` has theirs.
    held_out_photographs: int | None = None  # If it is zero, the figures are of photographs that were fitted.
    psnr_of_plain_maps: float | None = None
    psnr_of_nearest: float | None = None  # of the photograph whose directions are nearest
    psnr_unseen: float | None = None  # against the plain maps, at directions that no photograph shows

    verdict: str | None = None  # "good" or "poor"

    def replace(self, **changes: Any) -> "Metrics":
        return dataclasses.replace(self, **changes)

    def as_dict(self) -> dict[str, Any]:
        """Return those that apply, as they are stored."""
        entries = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                entries[name] = {key: inner.as_dict() for key, inner in value.items()}
            elif value is not None:
                entries[name] = value
        return entries

    @classmethod
    def of(cls, entries: Mapping[str, Any]) -> "Metrics":
        """Return the metrics that `as_dict` gave. Other keys are ignored."""
        known: dict[str, Any] = {}
        for field in dataclasses.fields(cls):
            value = entries.get(field.name)
            if isinstance(value, Mapping):
                value = {key: cls.of(inner) for key, inner in value.items()}
            known[field.name] = value
        return cls(**known)


def _signed_log(value: np.ndarray) -> np.ndarray:
    """Return ln(1 + value), and its mirror image for a negative value."""
    return np.copysign(np.log1p(np.abs(value)), value)


def value_errors(reference: np.ndarray, fit: np.ndarray) -> Metrics:
    """Return the SMAPE and the log error between two arrays of f·cos [N, 3]."""
    log_error = np.abs(_signed_log(fit) - _signed_log(reference)).mean(dtype=np.float64) if len(fit) else 0.0
    return Metrics(smape=spherical.smape(reference, fit), log_error=float(log_error))


def errors_on(rows: Rows, fit: np.ndarray) -> Metrics:
    """Return `value_errors` against rows that may be noisy. Noise that would hide the fit's own error is taken out."""
    errors = value_errors(rows.value, fit)
    if rows.noise is None:
        return errors
    of_noise = value_errors(rows.value, rows.value + rows.noise)
    if (of_noise.smape or 0) <= CONVERGED_NOISE:
        return errors.replace(smape_noise=of_noise.smape)
    return Metrics(
        smape=_without(errors.smape, of_noise.smape),
        log_error=_without(errors.log_error, of_noise.log_error),
        smape_noise=of_noise.smape,
    )


def _without(total: float | None, noise: float | None) -> float:
    """Return the part of an error that is not noise. The two are independent, so their squares add up."""
    return float(np.sqrt(max((total or 0) ** 2 - (noise or 0) ** 2, 0)))


def psnr_on(rows: Rows, values: np.ndarray) -> float:
    """Return the PSNR of f·cos, scaled so that a white surface under a lamp overhead is 1. Noise is taken out."""
    if rows.noise is None:
        return images.psnr(np.pi * rows.value, np.pi * values)
    # The two halves of the rows' mean differ from the values by the true error, and by noise of their own.
    halves = (rows.value + rows.noise, rows.value - rows.noise)
    first, second = (images.display(np.pi * values) - images.display(np.pi * half) for half in halves)
    return images.decibels(max(np.mean(first * second), np.std(first * second) / np.sqrt(len(first))))
