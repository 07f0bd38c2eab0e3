"""What scoring a fit gives. Each kind of material has its own way to get there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline.quality.albedo import Albedo
from pipeline.quality.images import Preview
from pipeline.quality.metrics import Metrics
from pipeline.quality.verdict import ONLY_INSIDE


class Effort(NamedTuple):
    """How much work goes into the preview. The metrics do not depend on it."""

    sphere_size: int
    sphere_samples: int


SHORT = Effort(64, 16)
THOROUGH = Effort(160, 64)


@dataclass(frozen=True)
class Assessment:
    metrics: Metrics
    albedo: Albedo | None = None
    preview: Preview | None = None
    shortcomings: Sequence[str] = ()  # a clause for each way in which the fit is poor
    hint: str = ""  # what to try then

    def record(self) -> dict[str, Any]:
        """Return what a model file says of its own quality. `Model.caveats` reads it."""
        if self.metrics.verdict is None:
            return {}
        return {
            "verdict": self.metrics.verdict,
            "shortcomings": [clause for clause in self.shortcomings if clause != ONLY_INSIDE],
            "holds_outside": self.metrics.holds_outside is not False,
        }
