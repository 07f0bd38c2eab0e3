"""The network that a run starts from: a new one, a stored model's, or a checkpoint's."""

import dataclasses
import logging

import numpy as np
import torch

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.frameworks.own_network import OwnBSDF
from pipeline.frameworks.pytorch import Network, NeuralBSDF
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Latents
from pipeline.model.model_file import DenseLayer, Model
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.initial_model import model_of_init
from pipeline.training_engines.eager import seed_pytorch
from pipeline.training_engines.state import Own

log = logging.getLogger(__name__)


def _widened(model: Model, encoding: Encoding) -> Model:
    """Return the same function, with any inputs that the new material needs added at zero weight."""
    known = model.encoding.features
    added = tuple(name for name in encoding.features if name not in known) if model.graph.stages else ()
    first, *others = model.layers
    wider = DenseLayer(np.pad(first.weight, ((0, 0), (0, len(added)))), first.bias)
    return Model(dataclasses.replace(encoding, features=known + added), [wider, *others], nodes=model.nodes)


def _relabelled(model: Model, old: np.ndarray, new: np.ndarray) -> Model:
    """Return nearly the same function, of the latents `new` [N, count] in place of `old`, at the same N points."""
    # Find the affine map from the new latents to the old, and fold it into the first layer.
    mapping = np.linalg.lstsq(np.column_stack([new, np.ones(len(new))]), old, rcond=1e-6)[0]
    columns = [model.encoding.features.index(f"latent.{index}") for index in range(old.shape[1])]
    first, *others = model.layers
    mapped = (first.weight[:, columns] @ mapping.T).astype(np.float32)
    weight = first.weight.copy()
    weight[:, columns] = mapped[:, :-1]
    return Model(model.encoding, [DenseLayer(weight, first.bias + mapped[:, -1]), *others], nodes=model.nodes)


def _shape_of(latents: Latents) -> tuple[str, int, int]:
    return latents.kind, latents.count, latents.normal_count


def _initial_model(config: TrainConfig, material: Material, encoding: Encoding, is_own_network: bool) -> Model:
    """Read the model that `init` names, and make it read the new material's latents."""
    path = config.init
    model = model_of_init(config, material)
    if model.encoding.output != encoding.output:
        raise PipelineError(f"init={path}: only one of the two is experiment=slice, and their networks differ.")
    theirs = model.encoding.latents
    if theirs and _shape_of(theirs) != _shape_of(encoding.latents):
        raise PipelineError(f"init={path} reads the latents of a {theirs.kind}, and this material has none like them.")

    shared = theirs.shared_points(encoding.latents)
    if not shared:
        return model
    if is_own_network or not model.graph.stages:
        log.warning(f"init={path} has other ranges or codes, so this run starts from another function.")
        return model
    return _relabelled(model, *shared)


def initial_latents(config: TrainConfig, material: Material) -> Latents | None:
    """Return the texture of the model that `init` names, if it is of this material. Its network was trained on that."""
    if not config.init or config.texture.latents == "none":
        return None
    model = model_of_init(config, material)
    texture = model.encoding.latents.texture
    if not (texture and material.matches(model.material["fingerprint"])):
        return None
    asked = config.texture
    grid = texture.grid
    is_as_asked = asked.resolution in (None, max(grid.width, grid.height)) and asked.uv_size in (None, grid.uv_size)
    return model.encoding.latents if is_as_asked and asked.channels == len(texture.scale) else None


def starting_network(
    config: TrainConfig, material: Material, encoding: Encoding, own: Own, checkpoint: Checkpoint | None, device: str
) -> Network:
    """Return the network before the first step. With a checkpoint, only its shape is right until that is restored."""
    initial = None
    if config.init and not checkpoint:
        initial = _initial_model(config, material, encoding, is_own_network=bool(own.network))
        if not config.steps:  # It is scored as it is, and never learns this material's gamut.
            theirs = initial.encoding
            encoding = dataclasses.replace(encoding, gamut=theirs.gamut, calibration=theirs.calibration)

    if own.network:
        seed_pytorch(config.seed, 0, torch.device("cpu"))
        features = initial.encoding.features if initial else encoding.features
        net = OwnBSDF(
            own.network, dataclasses.replace(encoding, features=features), device, bool(config.optimizer.table_lr)
        )
        if config.engine != "compiled":  # torch.compile has no sparse gradients.
            net.make_gradients_sparse()
        if initial:
            net.take_state(initial.own_state, f"init={config.init}")
        return net
    if initial:
        return NeuralBSDF(_widened(initial, encoding)).to(device)
    if checkpoint and checkpoint.graph:
        return NeuralBSDF(Model.of(encoding, checkpoint.graph, checkpoint.tensors["weights"])).to(device)
    shape = config.model
    return NeuralBSDF.untrained(encoding, shape.width, shape.depth, config.seed, shape.activation).to(device)
