"""Keeps the runs that do not depend on the binary under test."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path

from measure import Run, run
from setting import Setting


@functools.cache
def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached_run(setting: Setting, command: list[str], *also_reads: Path) -> Run:
    """A word of the command that names a file counts by that file's content, so a change to it is noticed."""
    words = [digest(Path(word)) if Path(word).is_file() else word for word in [*command, *map(str, also_reads)]]
    path = setting.cache / "runs" / f"{hashlib.sha256(json.dumps(words).encode()).hexdigest()}.json"
    if not path.exists():
        result = json.dumps(dataclasses.asdict(run(command)))
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(".part")
        partial.write_text(result)
        partial.rename(path)
    return Run(**json.loads(path.read_text()))
