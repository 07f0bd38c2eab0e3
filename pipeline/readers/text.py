"""Text as people and programs write it: its encoding and its numbers."""

import json
from pathlib import Path
from typing import TextIO


def open_text(path: Path) -> TextIO:
    """Open a text file in the form of Unicode that its first bytes show. Excel and PowerShell also write UTF-16."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors="replace", newline="")


def to_number(cell: str) -> float:
    return float(cell.replace(",", "."))  # it may have a decimal comma


def is_number(cell: str) -> bool:
    try:
        to_number(cell)
    except ValueError:
        return False
    return True
