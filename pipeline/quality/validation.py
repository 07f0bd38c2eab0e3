"""The error on a few held-out samples, cheap enough to take in every interval."""

import torch

from pipeline import spherical
from pipeline.backends.own_network import evaluating
from pipeline.backends.pytorch import Network
from pipeline.sampling.source import Source

SAMPLES_PER_STEP = 4  # of the interval, so that validation costs a fixed fraction of training
MIN_SAMPLES = 256
MAX_SAMPLES = 2048
SEED = 5  # not that of the final metrics


class Validation:
    """Call it for the SMAPE of a network that is being trained."""

    def __init__(self, source: Source, net: Network, log_interval: int | None) -> None:
        """Without an interval to keep cheap, it takes the most samples."""
        count = min(max(SAMPLES_PER_STEP * (log_interval or MAX_SAMPLES), MIN_SAMPLES), MAX_SAMPLES)
        rows = source.validation_rows(count, SEED)
        point = None if rows.point is None else torch.tensor(rows.point)
        self.net = net
        self.expected = rows.value.T.copy()  # [3, N]
        self.inputs = net.encode(torch.tensor(rows.wi), torch.tensor(rows.wo), point)
        self.leaves = net.leaves()

    def __call__(self) -> float:
        """The SMAPE of the weights as they are now."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # once woken, PyTorch's workers spin on the cores that the fused engine needs
        try:
            with torch.no_grad(), evaluating(self.net):
                found = self.net.predict(*self.inputs, self.leaves).clamp(min=0)
        finally:
            torch.set_num_threads(threads)
        return spherical.smape(found.cpu().numpy(), self.expected)
