"""The sizes that `convert` tried before it used `size=auto`. Nothing here reads them."""

from typing import Any

SMALL = {"model.width": 12, "model.depth": 2, "model.activation": "relu", "steps": 6000}
SMALL_TEXTURE = SMALL | {"model.width": 16, "texture.channels": 4, "batch_size": 1024, "optimizer.lr": 0.02}
TRIALS: dict[tuple[bool, bool], dict[str, Any]] = {
    (False, True): {"model.inputs": "none", "model.width": 1, "model.depth": 1, "steps": 500},
    (False, False): SMALL,
    (True, True): SMALL_TEXTURE | {"model.inputs": "none", "model.depth": 1, "steps": 3000},
    (True, False): SMALL_TEXTURE,
}
ENOUGH_PSNR = 45.0
ENOUGH_SMAPE = 0.03
ENOUGH_ALBEDO_ERROR = 0.02
