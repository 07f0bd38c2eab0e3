"""What the user asks of a glTF export."""

import math
from dataclasses import dataclass

from pipeline.config import require_choice, require_range
from pipeline.errors import PipelineError


@dataclass(frozen=True)
class Aims:
    """The settings `goal.psnr`, `networks` and `goal.pixels` of conf/export.yaml."""

    psnr: float = 40.0
    networks: str = "auto"
    pixels: int = 2048

    def __post_init__(self) -> None:
        require_choice("networks", self.networks, ("auto", "all", "none"))
        require_range("goal.pixels", self.pixels, 1, 2**20)
        if not 0 < self.psnr < math.inf:
            raise PipelineError(f"goal.psnr={self.psnr} is out of range. Use a finite number of dB, above 0.")

    def wants_network(self, is_needed: bool) -> bool:
        return {"auto": is_needed, "all": True, "none": False}[self.networks]
