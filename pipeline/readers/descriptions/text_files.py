"""Mitsuba dictionaries in YAML and JSON files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from pipeline.errors import PipelineError, cause_of
from pipeline.files import require_file
from pipeline.readers.descriptions.dictionary import MAX_DEPTH

MAX_BYTES = 2**18


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    entries = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"the key {key!r} stands twice; remove one, or give nested materials different keys")
        entries[key] = value
    return entries


class _Loader(yaml.SafeLoader):
    """A safe YAML loader that refuses a repeated key, where PyYAML would keep the last without a word."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merge keys (<<) repeat entries, and nested merges do so exponentially.
        node.value = list({id(key): (key, value) for key, value in node.value}.values())

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _without_repeats((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return node


def read_dictionary(path: Path) -> dict[str, Any]:
    """Read a YAML or JSON file. Its entries are not yet checked as a material."""
    require_file(path, MAX_BYTES)
    try:
        if path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        else:
            content = yaml.load(path.read_bytes(), _Loader)
    except RecursionError:
        raise PipelineError(f"{path} is nested past the limit of {MAX_DEPTH} levels. Simplify it.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise PipelineError(f"{path} cannot be read: {cause_of(error)}") from None
    if not isinstance(content, dict):
        raise PipelineError(f"{path} holds no Mitsuba dictionary. It should have a key `type` that names a BSDF.")
    return content
