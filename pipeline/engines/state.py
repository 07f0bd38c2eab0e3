"""What training changes, and what it minimises. Every engine advances this same state."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor

from pipeline.backends.own_network import MakeNetwork
from pipeline.backends.pytorch import Network
from pipeline.config import TrainConfig
from pipeline.engines import losses, optimizers
from pipeline.engines.own_optimizer import MakeOptimizer, OwnOptimizer
from pipeline.engines.schedule import Ending
from pipeline.model.tensor_file import OWN


@dataclass(frozen=True)
class Own:
    """The parts of a recipe that the user brings."""

    network: MakeNetwork | None = None
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    optimizer: MakeOptimizer | None = None


@dataclass
class State:
    net: Network
    leaves: list[Tensor]
    loss: losses.Loss
    moments: optimizers.Moments  # of Adam or SOAP
    own_optimizer: OwnOptimizer | None = None
    step: int = 0  # steps done
    ending: Ending | None = None

    @classmethod
    def start(cls, net: Network, config: TrainConfig, own: Own | None = None) -> "State":
        own, leaves = own or Own(), net.leaves()
        name = losses.loss_name(config, net.encoding.output)
        loss = losses.own_loss(own.loss) if own.loss else losses.built_in_loss(name)
        if own.optimizer:
            return cls(net, leaves, loss, {}, OwnOptimizer(own.optimizer, leaves))
        return cls(net, leaves, loss, optimizers.initial_moments(config.optimizer, net.weights.detach(), net.shapes))

    def last_step(self, config: TrainConfig) -> int:
        return self.ending.end if self.ending else config.steps

    def tensors(self) -> dict[str, Tensor]:
        others = {OWN + name: tensor for name, tensor in self.net.other_state().items()}
        return {"weights": self.net.weights.detach(), **self.moments, **others}

    def restore(self, tensors: Mapping[str, Tensor], step: int) -> None:
        """Engines hold on to the tensors' addresses, so this copies into them."""
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])
        self.step = step

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Undo the steps taken inside."""
        before, step, ending = {name: tensor.clone() for name, tensor in self.tensors().items()}, self.step, self.ending
        packed = self.own_optimizer.packed() if self.own_optimizer else None
        try:
            yield
        finally:
            self.restore(before, step)
            self.ending = ending
            if self.own_optimizer and packed:
                self.own_optimizer.unpack(*packed)
