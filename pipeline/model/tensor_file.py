"""Versioned safetensors files with JSON metadata: the container of models and checkpoints."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pipeline.errors import PipelineError, cause_of
from pipeline.files import first_bytes, require_file, write_atomically
from pipeline.model.latent_texture import BYTES
from pipeline.system import as_typed

MAX_BYTES = 2**32  # the largest latent texture takes a third of this
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
HDF5_SIGNATURE = b"\x89HDF"
OWN = "own."  # starts the names of a user's module's and optimizer's tensors, which may hold anything


def require_size(tensor_bytes: int, what: str) -> None:
    """Refuse what could be written and then not read."""
    if tensor_bytes > MAX_BYTES - MAX_HEADER_BYTES:
        raise PipelineError(
            f"{what} would have {tensor_bytes:,} bytes of tensors, and the limit is {MAX_BYTES - MAX_HEADER_BYTES:,}. "
            "Use a smaller network or latent texture."
        )


@dataclass(frozen=True)
class TensorFormat:
    kind: str
    version: int

    @property
    def name(self) -> str:
        return f"neural-bsdf-{self.kind}"

    def write(
        self, path: Path, tensors: Mapping[str, np.ndarray], entries: Mapping[str, Any], version: int | None = None
    ) -> None:
        """`version` is the oldest whose readers miss nothing in this file."""
        require_size(sum(tensor.nbytes for tensor in tensors.values()), str(path))
        metadata = {"format": self.name, "format_version": str(version or self.version)}
        metadata |= {key: json.dumps(value) for key, value in entries.items()}
        # safetensors saves a transposed array wrongly, without a word.
        contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        write_atomically(path, safetensors.numpy.save(contiguous, metadata))

    def _refuse_other_formats(self, path: Path) -> None:
        """A file that never was a safetensors file is not damaged. Those have eight bytes of length, and then JSON."""
        start = first_bytes(path, 9)
        if start.startswith(HDF5_SIGNATURE) or (start[8:] != b"{" and path.suffix != ".safetensors"):
            raise PipelineError(
                f"{path} is not a {self.kind} file. Use a run's {self.kind}.safetensors. If it is a material, such as "
                f"an NBRDF network, fit it first: python -m pipeline.train bsdf=file {as_typed(f'bsdf.path={path}')}"
            )

    @contextmanager
    def reading(self, path: Path) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any]]]:
        """The file's tensors and entries. What the caller then finds missing or malformed is reported as damage."""
        require_file(path, MAX_BYTES)
        self._refuse_other_formats(path)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = dict(file.metadata() or {})
                if metadata.pop("format", None) != self.name:
                    raise PipelineError(f"{path} is not a {self.kind} file. Use a run's {self.kind}.safetensors.")
                version = int(metadata.pop("format_version"))
                if version > self.version:
                    raise PipelineError(
                        f"{path} has the newer {self.kind} format {version}, and this release reads up to "
                        f"{self.version}. Upgrade the package."
                    )
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
            ours = (tensor for name, tensor in tensors.items() if not name.startswith((OWN, BYTES)))
            if not all(tensor.dtype == np.float32 and np.isfinite(tensor).all() for tensor in ours):
                raise ValueError("it holds values that are not finite float32")
            yield tensors, {key: json.loads(value) for key, value in metadata.items()}
        except (safetensors.SafetensorError, *MALFORMED) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else cause_of(error)
            raise PipelineError(
                f"{path} is damaged or truncated ({cause}). Undo any edit, copy it again, or retrain."
            ) from None
