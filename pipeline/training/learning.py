"""Learning the latents. The work alternates: the network trains on a chunk, and then the latents take one step on it.

So no engine changes latents, and a chunk is still a pure function: of the seed, its index, and the latents so far.
"""

import logging
from collections.abc import Mapping

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.domains.base import Domain
from pipeline.domains.learned import LearnedLatents, LearningPlan
from pipeline.errors import PipelineError
from pipeline.frameworks.own_network import MakeNetwork
from pipeline.frameworks.traced import DRJIT
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Latents, Shadows, WithShadows
from pipeline.runtime import drjit_threads
from pipeline.sampling import handoff
from pipeline.sampling.stream import Stream
from pipeline.training.table_optimizers import EncodedEntries, FreeEntries, TableOptimizer
from pipeline.training_engines.base import Engine
from pipeline.training_engines.schedule import decay

log = logging.getLogger(__name__)

FEWEST_UPDATES = 32  # With fewer, `auto` leaves the latents as they were baked.
WARM_UP_UPDATES = 8  # The first gradients come from a network that knows nothing yet.
LAST_FRACTION = 0.05  # Of the peak rate. From there on the latents stay, and the network settles on their very bytes.

# Gradients are added up as integers, whose sum does not depend on the order in which threads get there.
FIXED_POINT = 2.0**16
LARGEST_GRADIENT = 16.0  # of one sample
PACKET = 4  # columns that are added at once


class LatentLearner:
    """Changes `learned.latents` in place, so a stream and a network that were given those always read the newest."""

    def __init__(self, learned: LearnedLatents, optimizer: TableOptimizer, entries: int) -> None:
        self.learned = learned
        self.optimizer = optimizer
        self.entries = entries

    def tensors(self) -> dict[str, np.ndarray]:
        """Return what a checkpoint must hold beside the latents."""
        state = {name: tensor.numpy() for name, tensor in self.optimizer.tensors().items()}
        return state | {"entries": np.array([self.entries], np.float32)}  # A checkpoint holds only floats.

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self.optimizer.tensors().items():
            if name not in stored or stored[name].shape != tensor.shape:
                raise PipelineError("resume: the checkpoint does not fit its encoder or its latents. Restore them.")
            tensor.copy_(torch.tensor(stored[name]))

    def _by_latents(self, stream: Stream, by_inputs: Tensor) -> list["mi.Float"]:
        """Carry each sample's gradient [N, features or more] back through the features, to its latents."""
        drawn = stream.drawn
        assert drawn
        encoding: Encoding = stream.encoding
        differentiable = dr.diff_array_t(mi.Float)
        latents = [differentiable(latent) for latent in drawn.latents]
        changing = [latents[column] for column in self.learned.columns]
        dr.enable_grad(changing)
        wi, wo = ([differentiable(component) for component in w] for w in (drawn.wi, drawn.wo))
        if drawn.shadows:
            latents = WithShadows(latents, lambda _: Shadows(*map(differentiable, drawn.shadows)))
        inputs, _ = encoding.encode(DRJIT, wi, wo, latents)

        flat = differentiable(by_inputs.flatten())
        first = dr.arange(dr.uint32_array_t(differentiable), len(by_inputs)) * by_inputs.shape[1]
        dr.backward(sum(x * dr.gather(differentiable, flat, first + index) for index, x in enumerate(inputs)))
        gradients = (mi.Float(dr.grad(latent)) for latent in changing)
        return [dr.select(dr.isfinite(x), dr.clip(x, -LARGEST_GRADIENT, LARGEST_GRADIENT), 0) for x in gradients]

    def _gradient(self, stream: Stream, engine: Engine, chunk: Tensor) -> Tensor:
        """Return the gradient [entries, columns] of the chunk's loss, summed over its samples."""
        assert stream.drawn
        by_latents = self._by_latents(stream, engine.input_gradient(chunk.flatten(0, 1)))
        columns = len(by_latents)
        by_latents += [mi.Float(0)] * (-columns % PACKET)

        # Each thread adds to a copy of its own, so their number must be set before the sums are traced.
        with drjit_threads(stream.threads):
            sums = dr.zeros(mi.Int64, self.entries * len(by_latents))
            for entry, weight in self.learned.taps(stream.drawn.site):
                terms = [mi.Int64(mi.Int32(dr.round(x * (weight * FIXED_POINT)))) for x in by_latents]
                dr.scatter_add(sums, mi.ArrayXi64(*terms), entry, weight > 0, mode=dr.ReduceMode.Expand)
            dr.eval(sums)
            total = handoff.to_torch(sums, (self.entries, len(by_latents))).cpu()
        return total[:, :columns] / FIXED_POINT

    def warm_up(self, stream: Stream, engine: Engine, chunk: Tensor) -> None:
        """Compile its kernels, and change nothing."""
        self._gradient(stream, engine, chunk)
        self.learned.write(self.learned.values(), stream.texels)

    def update(self, stream: Stream, engine: Engine, chunk: Tensor) -> None:
        """Take one step on the stream's newest chunk, unless the run is near its end."""
        state = engine.state
        config = engine.config
        left = float(decay("linear", config.steps, np.array(float(state.step)), state.ending))
        if left <= LAST_FRACTION:
            return
        updates = state.step // (stream.steps_per_launch * config.sampling.reuse)
        gradient = self._gradient(stream, engine, chunk)

        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # An encoder's sums would depend on their number.
        try:
            self.optimizer.step(gradient, min(updates / WARM_UP_UPDATES, 1) * (left - LAST_FRACTION))
            self.optimizer.limit_to(self.learned.write(self.optimizer.values(), stream.texels))
        finally:
            torch.set_num_threads(threads)


def _plan(config: TrainConfig, has_encoder: bool, stored: Mapping[str, np.ndarray] | None) -> LearningPlan | None:
    """Return None if the run learns no latents."""
    if stored is not None:
        return LearningPlan(entries=int(stored["entries"][0]), is_encoded=has_encoder) if stored else None
    if has_encoder or config.texture.latents == "learned":
        return LearningPlan(is_encoded=has_encoder)
    updates = config.steps // (int(config.sampling.steps_per_launch) * config.sampling.reuse)
    if config.texture.latents == "baked" or updates < FEWEST_UPDATES:
        return None
    return LearningPlan(samples=config.steps * config.batch_size // config.sampling.reuse)


def learner_for(
    config: TrainConfig,
    domain: Domain,
    latents: Latents,
    encoder: MakeNetwork | None,
    stored: Mapping[str, np.ndarray] | None,
) -> LatentLearner | None:
    """Return what learns a run's latents, if anything does. `stored` has a checkpoint's tensors of it, if any."""
    plan = _plan(config, bool(encoder), stored)
    learned = domain.learned_part(latents, plan) if plan else None
    if learned is None:
        if plan and plan.samples is None:
            asked = "an encoder" if encoder else "texture.latents=learned"
            raise PipelineError(f"Only a texture or a collection has latents to learn. Leave out {asked}.")
        return None

    baked = learned.values()
    optimizer: TableOptimizer
    if encoder:
        optimizer = encoded = EncodedEntries(encoder, learned.descriptors(), len(learned.columns), config.seed)
        if not stored:
            encoded.imitate(baked)
    else:
        optimizer = FreeEntries(baked, learned.rates)

    learner = LatentLearner(learned, optimizer, len(baked))
    if stored:
        learner.restore(stored)
    else:
        first_values = optimizer.values()
        learned.make_room_for(first_values)
        learned.write(first_values, memory=None)
    log.info(f"Learning the latents of {len(baked):,} entries{', through your encoder' if encoder else ''}.")
    return learner
