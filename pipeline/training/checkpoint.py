"""Checkpoints. A chunk depends only on the seed and its index, so the sampler has no state to save."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.config import TrainConfig, flatten
from pipeline.engines.base import State
from pipeline.errors import PipelineError
from pipeline.materials.material import Fingerprint
from pipeline.model.encoding import Encoding
from pipeline.model.model_file import parse_encoding
from pipeline.model.tensor_file import TensorFormat
from pipeline.run_folder import stored_config

FORMAT = TensorFormat("checkpoint", version=1)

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
GROUP_KEYS = {"optimizer": ("optimizer.name",), "experiment": ("workload", "model.width", "model.depth")}


@dataclass(frozen=True)
class Checkpoint:
    config: TrainConfig
    fingerprint: Fingerprint
    encoding: Encoding
    step: int
    tensors: dict[str, np.ndarray]
    telemetry: dict[str, Any]

    @classmethod
    def of(cls, state: State, config: TrainConfig, fingerprint: Fingerprint, telemetry: dict[str, Any]) -> "Checkpoint":
        tensors = {name: tensor.cpu().numpy() for name, tensor in state.tensors().items()}
        return cls(config, fingerprint, state.net.model.encoding, state.step, tensors, telemetry)

    def save(self, path: Path) -> None:
        entries = dataclasses.asdict(dataclasses.replace(self, tensors={}))
        del entries["tensors"]
        FORMAT.write(path, self.tensors, entries)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with FORMAT.reading(path) as (tensors, entries):
            config, encoding = stored_config(entries["config"]), parse_encoding(entries["encoding"])
            return cls(config, entries["fingerprint"], encoding, int(entries["step"]), tensors, entries["telemetry"])

    def restore(self, state: State) -> None:
        shapes = {name: tuple(tensor.shape) for name, tensor in state.tensors().items()}
        if shapes != {name: array.shape for name, array in self.tensors.items()}:
            raise PipelineError("resume: the checkpoint's tensors do not fit its settings. Copy it again, or retrain.")
        state.restore({name: torch.from_numpy(array) for name, array in self.tensors.items()}, self.step)


def continued_config(saved: TrainConfig, asked: TrainConfig, explicit: Iterable[str]) -> TrainConfig:
    """The saved run's settings, but for the harmless ones that the user has now given."""
    explicit = set(explicit)
    before, now = (flatten(dataclasses.asdict(dataclasses.replace(config, bsdf={}))) for config in (saved, asked))
    compared = explicit.union(*(keys for group, keys in GROUP_KEYS.items() if group in explicit))
    for key in now:
        if key in compared and key not in (*MAY_CHANGE, "resume") and now[key] not in (before[key], "auto"):
            raise PipelineError(
                f"{key}={now[key]} conflicts with the checkpoint, which has {key}={before[key]}. "
                f"Leave it out, or start a new run. A resumed run may change only: {', '.join(MAY_CHANGE)}."
            )
    return dataclasses.replace(saved, **{key: getattr(asked, key) for key in MAY_CHANGE if key in explicit})
