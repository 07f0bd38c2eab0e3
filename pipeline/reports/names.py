"""The names under which a sweep's job was started. Its config has only what `bsdf=gold` or `+net=siren` expands to."""

import json
import re

from pipeline.files import write_json
from pipeline.run_folder import RunFolder

FILE_NAME = "sweep-job.json"


def write_names(folder: RunFolder, choices: dict[str, str], overridden: list[str]) -> None:
    """Record the option that was taken in each config group, and the groups and keys that the command line set."""
    write_json(folder.path / FILE_NAME, {"choices": choices, "overridden": overridden})


def read_names(folder: RunFolder) -> tuple[dict[str, str], list[str]]:
    """Return what `write_names` was given. Failing that, a job's folder spells it out: `3_bsdf=gold,net=siren`."""
    try:
        record = json.loads((folder.path / FILE_NAME).read_bytes())
        choices = {group: str(option) for group, option in record["choices"].items()}
        return choices, [str(key) for key in record["overridden"]]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        number, _, rest = folder.path.name.partition("_")
        overrides = dict(re.findall(r"(?:^|,)([\w.]+)=([^,=]*)(?=,|$)", rest)) if number.isdigit() else {}
        return {key: value for key, value in overrides.items() if "." not in key}, list(overrides)
