"""How a sweep's jobs tell its end what became of them: through files, whatever the launcher."""

import json
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from caml.files import write_text

OUTCOMES = ".outcomes"
UNENDED = "unended"  # a file beside a launch's outcomes, until all its jobs have run


@dataclass
class JobOutcome:
    job: str
    folder: str | None = None
    skipped: bool = False
    failure: str | None = None
    unused: list[str] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)  # class names and messages

    def record(self, sweep: Path, launch: str, number: int) -> None:
        path = sweep / OUTCOMES / launch / f"{number:07}.json"
        write_text(path, json.dumps(asdict(self)), durable=False)
        state = "failed" if self.failure else "already finished" if self.skipped else "finished"
        print(f"Job {number + 1} {state}: {self.job}", file=sys.stderr, flush=True)


def find_interrupted_sweeps(root: Path) -> list[Path]:
    """The sweeps below the folder whose last launch, of those that ran a job, has not ended."""
    stopped = []
    for launches in root.rglob(OUTCOMES):
        last = max((outcome.parent for outcome in launches.glob("*/*.json")), default=None)
        stopped += [launches.parent] * bool(last and (last / UNENDED).exists())
    return stopped
