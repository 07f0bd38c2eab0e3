"""The exceptions that a user can cause."""

import difflib
import re
import signal
from collections.abc import Iterable, Sequence

MAX_LISTED = 100  # names in one message


class PipelineError(Exception):
    """A mistake that the user can mend. The message names the key or file, the cause and the remedy."""


class Unfittable(PipelineError):
    """A valid material that a network cannot stand in for."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class Uncapturable(PipelineError):
    """No graph can express a user's network. The message completes "It cannot be rendered, since ..."."""


class Diverged(PipelineError):
    """Training began, and its numbers stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, after its checkpoint was saved."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest choice, with a leading space, or "" if none is close."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def listed(names: Sequence[object], most: int = MAX_LISTED) -> str:
    """Return the names for a message. A very long list is cut short, and the rest is counted."""
    text = ", ".join(map(str, names[:most]))
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def cause_of(error: BaseException) -> str:
    """Return a library's message on one line, without Mitsuba's source locations."""
    text = re.sub(r"\[\w+\.(cpp|h):\d+\] |\u200b", "", str(error))
    return " ".join(text.split())[:600]
