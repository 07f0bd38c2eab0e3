"""What training changes, and what it minimises. Every engine advances this same state."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.config.limits import PIXEL_LOSS
from pipeline.frameworks.own_network import MakeNetwork
from pipeline.frameworks.pytorch import Network
from pipeline.model.tensor_file import OWN
from pipeline.training_engines import losses, optimizers, table_steps
from pipeline.training_engines.own_optimizer import MakeOptimizer, OwnOptimizer
from pipeline.training_engines.pixel_loss import PixelLoss
from pipeline.training_engines.schedule import Ending


@dataclass(frozen=True)
class Own:
    """The user's own parts of a run. Where one is None, the built-in part is used."""

    network: MakeNetwork | None = None
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    optimizer: MakeOptimizer | None = None
    encoder: MakeNetwork | None = None


@dataclass
class State:
    """A network in training, with its loss and its optimizer.

    Attributes:
        leaves: The tensors that autograd differentiates by. They share their memory with the network's flat weights.
        moments: The state of Adam or SOAP. It is empty if there is an `own_optimizer`.
        squares: For each of the network's tables, the sums that `table_steps.py` keeps.
        step: The number of steps done.
        snapshot: The weights as they were when the chunk began, if the dataset reads the network.
        ending: The plan to end the run early, once there is one.
        learns_inputs: Whether something in front of the network is learned too, so that `Engine.advance` will be
            asked for the gradient by the inputs. Set it before an engine is made.
    """

    net: Network
    leaves: list[Tensor]
    loss: losses.Loss
    moments: optimizers.Moments
    own_optimizer: OwnOptimizer | None = None
    step: int = 0
    snapshot: Tensor | None = None
    ending: Ending | None = None
    learns_inputs: bool = False
    squares: list[Tensor] = field(default_factory=list)

    @classmethod
    def start(cls, net: Network, config: TrainConfig, own: Own | None = None) -> "State":
        """Return the state before the first step, with the network's weights as they are."""
        own = own or Own()
        leaves = net.leaves()
        if own.loss:
            loss = losses.own_loss(own.loss)
        elif config.loss == PIXEL_LOSS:
            loss = PixelLoss(net.encoding.gamut)
        else:
            loss = losses.built_in_loss(losses.loss_name(config, net.encoding.output))

        if own.optimizer:
            return cls(net, leaves, loss, moments={}, own_optimizer=OwnOptimizer(own.optimizer, leaves))
        moments = optimizers.initial_moments(config.optimizer, net.weights.detach(), net.shapes)
        return cls(net, leaves, loss, moments, squares=table_steps.initial_squares(net.tables(), config.batch_size))

    def last_step(self, config: TrainConfig) -> int:
        """Return the step at which the run is now planned to end."""
        return self.ending.end if self.ending else config.steps

    def tensors(self) -> dict[str, Tensor]:
        """Return the weights, the moments and the rest of a user's module, by their names in a checkpoint.

        They are the state's own memory, and not copies.
        """
        of_own_module = {OWN + name: tensor for name, tensor in self.net.other_state().items()}
        of_tables = {f"squares.{index}": squares for index, squares in enumerate(self.squares)}
        snapshot = {} if self.snapshot is None else {"snapshot": self.snapshot}
        return {"weights": self.net.weights.detach(), **self.moments, **snapshot, **of_own_module, **of_tables}

    def renew_snapshot(self) -> None:
        """Let the next chunk be drawn with the weights as they are now."""
        if self.snapshot is not None:
            self.snapshot.copy_(self.net.weights.detach())

    def restore(self, tensors: Mapping[str, Tensor], step: int) -> None:
        """Go back to an earlier result of `tensors`. It copies in place, since engines hold on to the addresses."""
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])
        self.step = step

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Undo whatever steps are taken inside the `with` statement."""
        saved_tensors = {name: tensor.clone() for name, tensor in self.tensors().items()}
        saved_step = self.step
        saved_ending = self.ending
        saved_optimizer = self.own_optimizer.packed() if self.own_optimizer else None
        try:
            yield
        finally:
            self.restore(saved_tensors, saved_step)
            self.ending = saved_ending
            if self.own_optimizer and saved_optimizer:
                self.own_optimizer.unpack(saved_optimizer.structure, saved_optimizer.tensors)
