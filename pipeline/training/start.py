"""The network that a run starts from: a new one, a stored model's, or a checkpoint's."""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from pipeline.backends.arrays import fetching
from pipeline.backends.own_network import OwnBSDF
from pipeline.backends.pytorch import Network, NeuralBSDF
from pipeline.config import TrainConfig
from pipeline.engines.eager import seed_pytorch
from pipeline.engines.state import Own
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Codes, Family, Latents
from pipeline.model.model_file import Layer, Model, read_model
from pipeline.model.ops import NUMPY
from pipeline.training.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def with_initial_shape(config: TrainConfig, explicit: Collection[str]) -> TrainConfig:
    """`init` brings its own width, depth, activation and horizon."""
    if not config.init:
        return config
    config = dataclasses.replace(config, init=str(absolute(config.init)))
    model = read_model(str(config.init), bool(config.model._target_))
    shape: dict[str, Any] = {"horizon": model.encoding.horizon}
    if not config.model._target_ and (stages := model.graph.stages):
        shape |= {"width": stages[0].block.outputs, "depth": len(stages) - 1, "activation": stages[0].activation}
    for key, value in shape.items():
        if f"model.{key}" in explicit and getattr(config.model, key) != value:
            raise PipelineError(f"init={config.init} has model.{key}={value}. Leave out the other value, or init.")
    return dataclasses.replace(config, model=dataclasses.replace(config.model, **shape))


def _widened(model: Model, encoding: Encoding) -> Model:
    """The same function, with the inputs that the new material needs added at zero weight."""
    known = model.encoding.features
    added = tuple(name for name in encoding.features if name not in known) if model.graph.stages else ()
    first, *others = model.layers
    layers = [Layer(np.pad(first.weight, ((0, 0), (0, len(added)))), first.bias), *others]
    return Model(dataclasses.replace(encoding, features=known + added), layers, nodes=model.nodes)


def _same_points(theirs: Latents | None, ours: Latents | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Both models' latents [N, count] at points that they share, if those differ."""
    if isinstance(theirs, Codes) and isinstance(ours, Codes):
        names = [name for name in ours.names if name in theirs.names]
        old, new = (np.array([codes.code_of(name) for name in names]) for codes in (theirs, ours))
    elif isinstance(theirs, Family) and isinstance(ours, Family):
        if {(x.key, len(x.low)) for x in theirs.ranges} != {(x.key, len(x.low)) for x in ours.ranges}:
            return None
        rng = np.random.default_rng(0)
        values = {x.key: [x.value_at(rng.random(1024), channel) for channel in range(len(x.low))] for x in ours.ranges}
        old, new = (
            np.transpose(
                family.at(NUMPY, [column for x in family.ranges for column in values[x.key]], fetching(family))
            )
            for family in (theirs, ours)
        )
    else:
        return None
    return None if np.array_equal(old, new) else (old, new)


def _relabelled(model: Model, old: np.ndarray, new: np.ndarray) -> Model:
    """As nearly the same function as a new first layer can make it, of the latents `new` in place of `old`."""
    mapping = np.linalg.lstsq(np.c_[new, np.ones(len(new))], old, rcond=1e-6)[0]
    columns = [model.encoding.features.index(f"latent.{index}") for index in range(old.shape[1])]
    first, *others = model.layers
    weight, mapped = first.weight.copy(), (first.weight[:, columns] @ mapping.T).astype(np.float32)
    weight[:, columns] = mapped[:, :-1]
    return Model(model.encoding, [Layer(weight, first.bias + mapped[:, -1]), *others], nodes=model.nodes)


def starting_network(
    config: TrainConfig, encoding: Encoding, own: Own, checkpoint: Checkpoint | None, device: str
) -> Network:
    """With a checkpoint, only its shape is right until that is restored."""
    initial = read_model(config.init, bool(own.network)) if config.init and not checkpoint else None
    if initial and initial.encoding.output != encoding.output:
        raise PipelineError(f"init={config.init}: only one of the two is experiment=slice, and their networks differ.")
    if initial and initial.encoding.latents:
        theirs, ours = (
            (x.latents.kind, x.latents.count, x.latents.tilts) if x.latents else None
            for x in (initial.encoding, encoding)
        )
        if theirs != ours:
            raise PipelineError(
                f"init={config.init} reads the latents of a {initial.encoding.latents.kind}, and this material has "
                "none like them."
            )
        if shared := _same_points(initial.encoding.latents, encoding.latents):
            if own.network or not initial.graph.stages:
                log.warning(f"init={config.init} has other ranges or codes, so this run starts from another function.")
            else:
                initial = _relabelled(initial, *shared)

    if own.network:
        seed_pytorch(config.seed, 0, torch.device("cpu"))
        features = initial.encoding.features if initial else encoding.features
        net = OwnBSDF(own.network, dataclasses.replace(encoding, features=features), device)
        if initial:
            net.take_state(initial.own_state, f"init={config.init}")
        return net
    if initial:
        return NeuralBSDF(_widened(initial, encoding)).to(device)
    if checkpoint and checkpoint.graph:
        return NeuralBSDF(Model.of(encoding, checkpoint.graph, checkpoint.tensors["weights"])).to(device)
    shape = config.model
    return NeuralBSDF.untrained(encoding, shape.width, shape.depth, config.seed, shape.activation).to(device)
