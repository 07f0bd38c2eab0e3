"""Holding back a request to stop until the checkpoint is saved."""

import signal
import threading
from typing import Any

from pipeline.errors import Interrupted


class DeferredSignals:
    """Notes signals inside its block, and acts on them only in `deliver` or when the block ends."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self.previous: dict[int, Any] = {}

    def __enter__(self) -> "DeferredSignals":
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            # Slurm launchers handle SIGUSR2 by requeueing the job.
            requeue = [
                number for number in signal.Signals if number.name == "SIGUSR2" and callable(signal.getsignal(number))
            ]
            for number in (signal.SIGINT, signal.SIGTERM, *requeue):
                self.previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        while self.pending:  # they came after the last look, or an error ended the run first
            signal.raise_signal(self.pending.pop(0))

    def _note(self, number: int, _frame: object) -> None:
        if number not in self.pending:
            self.pending.append(number)

    def deliver(self, step: int) -> None:
        """Call the host's own handlers in the signals' order. Then stop the run, if a signal had none."""
        unhandled = []
        while self.pending:
            number = self.pending.pop(0)
            handler = self.previous[number]
            if callable(handler) and handler is not signal.default_int_handler:
                handler(number, None)
            else:
                unhandled.append(signal.Signals(number))
        if unhandled:
            names = " and ".join(number.name for number in unhandled)
            raise Interrupted(f"{names} stopped the run, and step {step} is saved.", unhandled[0])
