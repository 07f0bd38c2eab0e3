"""Learning the latents. The work alternates: the network trains on a chunk, and then the latents take one step on it.

Each training step leaves its gradient by the network's inputs. After the chunk, `latent_gradient.py` carries those on
to the table of latents, an optimizer of `table_optimizers.py` follows that, and `stored_table.py` rounds the result to
bytes. All of it happens on the device.

So no engine changes latents, and a chunk is still a pure function: of the seed, its index, and the latents so far.

The latents stay unchanged for the last twentieth of the run, so the network ends on the bytes that it will read.
"""

import logging
import math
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
from pipeline.model.latents import Latents
from pipeline.sampling import handoff
from pipeline.sampling.stream import Stream
from pipeline.training.latent_gradient import table_gradient
from pipeline.training.stored_table import StoredTable
from pipeline.training.table_optimizers import EncodedEntries, FreeEntries, TableOptimizer
from pipeline.training_engines.head_training import on_one_thread
from pipeline.training_engines.schedule import decay
from pipeline.training_engines.state import State

log = logging.getLogger(__name__)

FEWEST_UPDATES = 16  # With fewer, `auto` leaves the latents as they were baked.
WARM_UP_UPDATES = 8  # The first gradients come from a network that knows nothing yet.
LAST_FRACTION = 0.05  # Of the peak rate. From there on the latents stay, and the network settles on their very bytes.
PENDING = "pending"  # names the gradients of an unfinished chunk in a checkpoint


def _optimizer(learned: LearnedLatents, encoder: MakeNetwork | None, seed: int) -> TableOptimizer:
    if encoder:
        descriptors = torch.from_numpy(learned.descriptors()).to(handoff.device())
        return EncodedEntries(encoder, descriptors, len(learned.columns), seed)
    return FreeEntries(torch.from_numpy(learned.values()).to(handoff.device()), learned.rates)


def _restore(tensor: Tensor, stored: np.ndarray | None) -> None:
    if stored is None or stored.shape != tensor.shape:
        raise PipelineError("resume: the checkpoint does not fit its encoder or its latents. Restore them.")
    tensor.copy_(torch.tensor(stored))


class LatentLearner:
    """Changes the latents in `learned.memory`, so a stream that was given `learned` always reads the newest.

    Args:
        encoder: A user's module that gives the entries. Without one, each entry is learned by itself.
        stored: What `for_checkpoint` gave, if the run is resumed.

    Attributes:
        stream: The one that `follow` was given.
        by_inputs: [steps_per_launch, batch_size, layout.gradient_length], which the engine fills for each chunk. It is
            a view of `buffer`, where Dr.Jit reads it.
    """

    stream: Stream
    buffer: "mi.Float"
    by_inputs: Tensor

    def __init__(
        self,
        config: TrainConfig,
        learned: LearnedLatents,
        encoder: MakeNetwork | None = None,
        stored: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.config = config
        self.learned = learned
        self.steps_per_launch = int(config.sampling.steps_per_launch)
        self.steps_per_chunk = self.steps_per_launch * config.sampling.reuse

        baked = learned.values()
        self.entries = len(baked)
        self.optimizer = _optimizer(learned, encoder, config.seed)
        self.pending = stored.get(PENDING) if stored else None
        if stored:
            for name, tensor in self.optimizer.tensors().items():
                _restore(tensor, stored.get(name))
            self.table = StoredTable(learned)
            return

        if isinstance(self.optimizer, EncodedEntries):
            baked = self.optimizer.imitate(baked)
        learned.make_room_for(baked)
        self.table = StoredTable(learned)
        self.table.write(self.optimizer.values())

    def follow(self, stream: Stream) -> None:
        """Learn from this stream's chunks."""
        self.stream = stream
        shape = (*stream.shape[:2], stream.layout.gradient_length)
        self.buffer = dr.opaque(mi.Float, 0, math.prod(shape))
        self.by_inputs = handoff.to_torch(self.buffer, shape)
        if self.pending is not None:
            _restore(self.by_inputs[: len(np.atleast_1d(self.pending))], self.pending)

    def _steps_into_last_pass(self, step: int) -> int:
        """Return how many of the steps so far belong to the last pass over their chunk. It is negative before that."""
        return step % self.steps_per_chunk - (self.steps_per_chunk - self.steps_per_launch)

    def room_for(self, step: int, batches: slice) -> Tensor | None:
        """Return where the engine should leave its gradient by the inputs of these batches, which follow `step`."""
        return self.by_inputs[batches] if self._steps_into_last_pass(step) >= 0 else None

    def warm_up(self) -> None:
        """Compile its kernels, and change nothing."""
        table_gradient(self.stream, self.learned, self.buffer)

    def update(self, state: State) -> None:
        """Take one step on the chunk that the engine has just finished, unless the run is near its end."""
        left = float(decay("linear", self.config.steps, np.array(float(state.step)), state.ending))
        if left <= LAST_FRACTION:
            return
        updates = state.step // self.steps_per_chunk
        gradient = table_gradient(self.stream, self.learned, self.buffer)
        with on_one_thread():
            self.optimizer.step(gradient, min(updates / WARM_UP_UPDATES, 1) * (left - LAST_FRACTION))
            self.table.write(self.optimizer.values())

    def download(self) -> None:
        """Bring the host's `learned.latents` up to date, for validation or a checkpoint. This waits for the device."""
        self.optimizer.require_finite()
        with on_one_thread():
            self.table.download()

    def for_checkpoint(self, state: State) -> dict[str, np.ndarray]:
        """Download the latents, and return what a checkpoint must hold beside them."""
        self.download()
        tensors = self.optimizer.tensors()
        steps_pending = self._steps_into_last_pass(state.step)
        if steps_pending > 0 and state.step < state.last_step(self.config):
            tensors[PENDING] = self.by_inputs[:steps_pending]
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return arrays | {"entries": np.array([self.entries], np.float32)}  # A checkpoint holds only floats.


def _plan(config: TrainConfig, has_encoder: bool, stored: Mapping[str, np.ndarray] | None) -> LearningPlan | None:
    """Return None if the run learns no latents."""
    if stored is not None:
        return LearningPlan(entries=int(stored["entries"][0]), is_encoded=has_encoder) if stored else None
    if has_encoder or config.texture.latents == "learned":
        return LearningPlan(is_encoded=has_encoder)
    updates = config.steps // (int(config.sampling.steps_per_launch) * config.sampling.reuse)
    if config.texture.latents in ("baked", "none") or updates < FEWEST_UPDATES:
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

    learner = LatentLearner(config, learned, encoder, stored)
    log.info(f"Learning the latents of {learner.entries:,} entries{', through your encoder' if encoder else ''}.")
    return learner
