"""Holding back a request to stop until the checkpoint is saved."""

import signal
import threading
from typing import Any

from pipeline.errors import Interrupted


class DeferredSignals:
    def __init__(self) -> None:
        self.pending = 0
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

    def _note(self, number: int, _frame: object) -> None:
        self.pending = number

    def deliver(self, step: int) -> None:
        """Stop the run, unless its host has a handler of its own and that returns."""
        number, self.pending = self.pending, 0
        handler = self.previous[number]
        if callable(handler) and handler is not signal.default_int_handler:
            handler(number, None)
        else:
            raise Interrupted(f"{signal.Signals(number).name} stopped the run, and step {step} is saved.", number)
