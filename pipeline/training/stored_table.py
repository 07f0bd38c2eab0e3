"""The learned latents where samples read them: in Dr.Jit's memory, which PyTorch writes to in place."""

import torch
from torch import Tensor

from pipeline.domains.learned import LearnedLatents
from pipeline.sampling import handoff

HIGHEST_BYTE = 255


class StoredTable:
    """The learned entries of `learned.memory`. The host's copy of them changes only in `download`."""

    def __init__(self, learned: LearnedLatents) -> None:
        table = torch.from_numpy(learned.table)
        words = handoff.to_torch(learned.memory, (learned.table.nbytes // 4,))
        self.on_host = table[learned.first :]
        self.on_device = words.view(table.dtype).view(table.shape)[learned.first :]
        self.columns = slice(learned.columns.start, learned.columns.stop)
        self.coding = [torch.from_numpy(numbers).to(words.device) for numbers in learned.coding or ()]

    def write(self, values: Tensor) -> None:
        """Store the values [entries, columns]. They are first limited, in place, to the range that can be stored."""
        if self.coding:
            scale, offset = self.coding
            values.clamp_(offset, offset + HIGHEST_BYTE * scale)
            values = (values - offset).div_(scale).round_()
        self.on_device[:, self.columns] = values

    def download(self) -> None:
        """Bring `learned.latents` up to date. This waits for the device."""
        self.on_host.copy_(self.on_device)
