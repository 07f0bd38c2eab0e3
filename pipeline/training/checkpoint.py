"""Checkpoints. A chunk depends only on the seed, its index and the latents, so the sampler has no state to save.

The tensors are flat float32. `weights` has the layers in order, each a row-major [inputs + 1, outputs] matrix whose
last row is the bias. `mean` and `variance` are the optimizer's moments in that layout, which SOAP keeps rotated. SOAP's
`basis` and `covariance` have two square matrices for each layer, for its rows and then its columns.

The metadata has `format` (`neural-bsdf-checkpoint`), `format_version`, `config`, `encoding`, `fingerprint`, `step` and
`telemetry`.

- Version 2 adds the latents, `ending` for a planned stop, and `graph`. A user's own parts add the tensors `own.*` and
  `optimizer`, the structure of its state.
- Version 3 adds `uv_size`, the `fibre_` features, and the tensors `learner.*`: the unrounded latents or the encoder's
  weights, with Adam's moments. Inside a launch, `learner.pending` has the gradients of its steps so far.
- Version 4 has the model's `encoding` of that version, and `squares.N`, which are Adagrad's sums for a user's tables.
  An object's run may have `snapshot`, the weights when its chunk began.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.config import Settings, TrainConfig, flatten, own_parts, stored_key, validate
from pipeline.errors import PipelineError, cause_of
from pipeline.files import absolute
from pipeline.materials.material import Fingerprint
from pipeline.model import fields
from pipeline.model.encoding import Encoding
from pipeline.model.graph import Graph, parse_graph
from pipeline.model.model_file import parse_encoding, stored_encoding
from pipeline.model.tensor_file import MALFORMED, OWN, TensorFormat, require_size
from pipeline.run_folder import stored_config
from pipeline.training_engines.base import State
from pipeline.training_engines.schedule import Ending

FORMAT = TensorFormat("checkpoint", version=4)
OPTIMIZER = f"{OWN}optimizer."
LEARNER = "learner."  # starts the names of the tensors by which latents are learned

# Settings that say how a run is carried out, and not what it computes.
MAY_CHANGE = (
    "variant",
    "engine",
    "compile_mode",
    "precision",
    "threads",
    "log_interval",
    "checkpoint_interval",
    "profile",
)
# What naming a group again must agree with. The run may have overridden the group's other values.
GROUP_KEYS = {
    "optimizer": ("optimizer.name",),
    "experiment": ("workload", "model.width", "model.depth", "model._target_"),
}


def require_storable(state: State) -> None:
    """Refuse, before it trains, a run whose checkpoint would be too large to read."""
    _, latents = stored_encoding(state.net.encoding)
    size = sum(tensor.nbytes for tensor in state.tensors().values())
    size += sum(array.nbytes for array in latents.values())
    if state.own_optimizer:
        size += 2 * state.net.weights.nbytes  # it has no state yet, and most keep two moments
    require_size(size, "This run's checkpoint")


def _parse_config(entry: dict[str, Any]) -> TrainConfig:
    try:
        config = stored_config(fields.mapping("config", entry))
        validate(config)
    except PipelineError as error:
        raise ValueError(f"its settings are not valid: {error}") from None
    return config


def _parse_ending(step: int, start: int, end: int, fraction: float, reason: str) -> Ending:
    start = fields.whole("ending's start", start)
    end = fields.whole("ending's last step", end, low=max(start, step))
    return Ending(start, end, fields.number("ending's rate", fraction), fields.text("ending's reason", reason))


def _parse_telemetry(entry: dict[str, Any]) -> dict[str, Any]:
    for key, value in fields.mapping("telemetry", entry).items():
        if key in ("variant", "engine"):
            fields.text(key, value)
        elif key.endswith(("_s", "_ms")) or key in ("loss", "threads", "recompiles", "kernels_per_step"):
            fields.number(key, value)
    return entry


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs in order to go on from a step. The names of the fields are keys in its file."""

    config: TrainConfig
    fingerprint: Fingerprint
    encoding: Encoding
    step: int
    tensors: dict[str, np.ndarray]
    telemetry: dict[str, Any]
    ending: Ending | None = None
    graph: Graph | None = None  # where the config does not describe it
    optimizer: Any = None  # the structure of a user's optimizer's state

    @property
    def is_final(self) -> bool:
        return self.step == (self.ending.end if self.ending else self.config.steps)

    @property
    def of_learner(self) -> dict[str, np.ndarray]:
        """The tensors by which its latents are learned. There are none if those are baked."""
        return {name.removeprefix(LEARNER): x for name, x in self.tensors.items() if name.startswith(LEARNER)}

    def with_learner(self, tensors: dict[str, np.ndarray]) -> "Checkpoint":
        return dataclasses.replace(self, tensors=self.tensors | {LEARNER + name: x for name, x in tensors.items()})

    @classmethod
    def of(cls, state: State, config: TrainConfig, fingerprint: Fingerprint, telemetry: dict[str, Any]) -> "Checkpoint":
        tensors = {name: tensor.cpu().numpy() for name, tensor in state.tensors().items()}
        structure, packed = state.own_optimizer.packed() if state.own_optimizer else (None, {})
        tensors |= {OPTIMIZER + name: array for name, array in packed.items()}
        graph = getattr(state.net, "graph", None)
        if graph and graph.stages:  # our own MLP, which the config describes
            graph = None
        return cls(
            config, fingerprint, state.net.encoding, state.step, tensors, telemetry, state.ending, graph, structure
        )

    def save(self, path: Path) -> None:
        of_encoding, latents = stored_encoding(self.encoding)
        entries = dataclasses.asdict(dataclasses.replace(self, tensors={}, encoding=Encoding(())))
        entries = {key: value for key, value in entries.items() if key != "tensors" and value is not None}
        version = max(3 if self.of_learner else 2, self.encoding.format_version)
        FORMAT.write(path, self.tensors | latents, entries | {"encoding": of_encoding}, version)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with FORMAT.reading(path) as (tensors, entries):
            config = _parse_config(entries["config"])
            encoding = parse_encoding(entries["encoding"], tensors)
            tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("latents.")}
            step = fields.whole("step", entries["step"])
            ending = _parse_ending(step, *entries["ending"]) if "ending" in entries else None
            graph = parse_graph(**entries["graph"]) if "graph" in entries else None
            weights = tensors["weights"]
            if graph and (graph.inputs, graph.size) != (len(encoding.features), weights.size):
                raise ValueError("its graph does not fit its weights")
            entries_learned = tensors.get(f"{LEARNER}entries", np.zeros(0))
            if any(name.startswith(LEARNER) for name in tensors) and np.shape(entries_learned) != (1,):
                raise ValueError("its learned latents are not valid")
            fingerprint = fields.fingerprint(entries["fingerprint"])
            telemetry = _parse_telemetry(entries["telemetry"])
            return cls(config, fingerprint, encoding, step, tensors, telemetry, ending, graph, entries.get("optimizer"))

    def restore(self, state: State) -> None:
        """Put the weights, the optimizer's state and the step into `state`."""
        packed = {name.removeprefix(OPTIMIZER): x for name, x in self.tensors.items() if name.startswith(OPTIMIZER)}
        tensors = {
            name: torch.tensor(x) for name, x in self.tensors.items() if not name.startswith((OPTIMIZER, LEARNER))
        }
        if {name: x.shape for name, x in state.tensors().items()} != {name: x.shape for name, x in tensors.items()}:
            remedy = "Restore your code as it was" if own_parts(self.config) else "Copy it again"
            raise PipelineError(f"resume: the checkpoint's tensors do not fit its settings. {remedy}, or retrain.")
        state.restore(tensors, self.step)
        state.ending = self.ending
        if state.own_optimizer:
            try:
                state.own_optimizer.unpack(self.optimizer, packed)
            except MALFORMED as error:
                raise PipelineError(
                    f"resume: the checkpoint's state does not fit the optimizer ({cause_of(error)}). "
                    "Restore both as they were, or retrain."
                ) from None

    def under(self, config: TrainConfig) -> "Checkpoint":
        """Return the checkpoint of a run that goes on under these settings. A new goal cancels a planned end."""
        if config.steps < self.step:
            raise PipelineError(f"steps={config.steps}: the run has already taken {self.step}. Give that many or more.")
        stays = (config.steps, config.stop) == (self.config.steps, self.config.stop)
        return dataclasses.replace(self, config=config, ending=self.ending if stays else None)


def continued_config(saved: TrainConfig, settings: Settings) -> TrainConfig:
    """Return the saved run's settings, with the harmless changes that the user asks for. Refuse any other."""
    asked = settings.config
    typed = set(map(stored_key, settings.typed))
    before = flatten(dataclasses.asdict(dataclasses.replace(saved, bsdf={})))
    now = flatten(dataclasses.asdict(dataclasses.replace(asked, bsdf={})))
    of_groups = {key for group, keys in GROUP_KEYS.items() if group in typed for key in keys}
    compared = typed | (of_groups & settings.chosen)  # What an experiment leaves open, a recipe may have set.
    if asked.init and absolute(asked.init) == absolute(saved.init or ""):
        now["init"] = before["init"]
    free = (*MAY_CHANGE, "steps", "stop.smape", "stop.seconds")
    for key in now:
        if key in compared and key not in (*free, "resume") and now[key] not in (before.get(key), "auto"):
            raise PipelineError(
                f"{key}={now[key]} conflicts with the checkpoint, which has {key}={before.get(key)}. "
                f"Leave it out, or start a new run. A resumed run may change only: {', '.join(free)}."
            )
    changes = {key: getattr(asked, key) for key in (*MAY_CHANGE, "steps") if key in typed}
    # A run that is told how far to go, or when to stop, forgets the goal that it had.
    if "steps" in typed or any(key.startswith("stop") for key in typed):
        changes["stop"] = asked.stop
    return dataclasses.replace(saved, **changes)
