"""From each sample's gradient by the network's inputs to the gradient by a table of latents, in one Dr.Jit kernel."""

import drjit as dr
import mitsuba as mi
from torch import Tensor

from pipeline.domains.learned import LearnedLatents
from pipeline.frameworks.traced import DRJIT
from pipeline.model.latents import Shadows, WithShadows
from pipeline.model.layout import CHANNELS
from pipeline.runtime import drjit_threads
from pipeline.sampling import handoff
from pipeline.sampling.stream import Stream

# Gradients are added up as integers, whose sum does not depend on the order in which threads get there.
FIXED_POINT = 2.0**16
LARGEST_GRADIENT = 16.0  # of one sample
LEAST_WEIGHT = 1e-3  # of a tap. A look-up at a texel's centre reads its neighbours only by rounding.
PACKET = 4  # columns that are added at once


def _by_latents(stream: Stream, columns: range, by_inputs: "mi.Float") -> list["mi.Float"]:
    """Carry each sample's gradient back through the features, to these of its latents."""
    drawn = stream.drawn
    assert drawn
    differentiable = dr.diff_array_t(mi.Float)
    latents = [differentiable(latent) for latent in drawn.latents]
    changing = [latents[column] for column in columns]
    dr.enable_grad(changing)
    wi, wo = ([differentiable(component) for component in w] for w in (drawn.wi, drawn.wo))
    if drawn.shadows:
        latents = WithShadows(latents, lambda _: Shadows(*map(differentiable, drawn.shadows)))
    inputs, _ = stream.encoding.encode(DRJIT, wi, wo, latents)

    count = stream.samples_per_launch
    row = dr.gather(mi.ArrayXf, by_inputs, stream.rows(count), shape=(stream.layout.gradient_length, count))
    dr.backward(sum(x * differentiable(row[index]) for index, x in enumerate(inputs)))

    # A step's loss is a mean, and this turns its gradient into that of each sample's own error.
    errors_in_a_batch = CHANNELS * stream.shape[1]
    gradients = (mi.Float(dr.grad(latent)) * errors_in_a_batch for latent in changing)
    return [dr.select(dr.isfinite(x), dr.clip(x, -LARGEST_GRADIENT, LARGEST_GRADIENT), 0) for x in gradients]


def table_gradient(stream: Stream, learned: LearnedLatents, by_inputs: "mi.Float") -> Tensor:
    """Return the gradient [entries, columns] of the errors of the stream's newest chunk, summed over its samples.

    `by_inputs` is what the engine has left for that chunk. Like it, the result is on the device.
    """
    assert stream.drawn
    entries = len(learned.table) - learned.first
    by_latents = _by_latents(stream, learned.columns, by_inputs)
    by_latents += [mi.Float(0)] * (-len(by_latents) % PACKET)

    # Each thread adds to a copy of its own, so their number must be set before the sums are traced.
    with drjit_threads(stream.threads):
        sums = dr.zeros(mi.Int64, entries * len(by_latents))
        for entry, weight in learned.taps(stream.drawn.site):
            terms = [mi.Int64(mi.Int32(dr.round(x * (weight * FIXED_POINT)))) for x in by_latents]
            dr.scatter_add(sums, mi.ArrayXi64(*terms), entry, weight > LEAST_WEIGHT, mode=dr.ReduceMode.Expand)
        dr.eval(sums)
        total = mi.Float(sums) * (1 / FIXED_POINT)
        dr.eval(total)
        return handoff.to_torch(total, (entries, len(by_latents)))[:, : len(learned.columns)]
