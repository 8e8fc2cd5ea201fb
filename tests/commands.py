"""Runs the commands in the test process."""

import contextlib
import csv
import io
import itertools
import json
import sys
from pathlib import Path
from typing import NamedTuple

from caml.cli import edit, evaluate, export, predict, report, train
from caml.storage.checkpoints import read_checkpoint

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (train, report, predict, evaluate, export, edit)
}


class Finished(NamedTuple):
    code: object
    out: str
    err: str


class Run(NamedTuple):
    path: Path
    out: str
    err: str

    @property
    def results(self):
        return json.loads((self.path / "results.json").read_text())

    @property
    def checkpoint(self):
        return read_checkpoint(self.path / "checkpoints" / "last.ckpt")


class Commands:
    """The commands, called in this process as a shell would call them."""

    def __init__(self, root):
        self.root, self.numbers = root, itertools.count()

    def call(self, command, *arguments):
        main = COMMANDS[command].main
        out, err, code, argv = io.StringIO(), io.StringIO(), 0, sys.argv
        sys.argv = [command, *map(str, arguments)]
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                main()
        except SystemExit as stop:
            code = stop.code
        finally:
            sys.argv = argv
        return Finished(code, out.getvalue(), err.getvalue())

    def succeed(self, command, *arguments):
        finished = self.call(command, *arguments)
        assert finished.code == 0, finished
        return finished

    def train(self, *overrides):
        path = self.root / f"run{next(self.numbers)}"
        return Run(path, *self.succeed("train", *overrides, f"hydra.run.dir={path}")[1:])

    def predictions(self, run, inputs, *more):
        self.succeed("predict", f"run={run.path}", f"inputs={inputs}", "output=out.csv", *more)
        with Path("out.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def refuse(self, *arguments, command="train"):
        """The one message that the command exits with."""
        before = set(Path.cwd().rglob("results.json"))
        code, _, err = self.call(command, *arguments)
        assert "Error" not in err and "Traceback" not in err, err
        assert isinstance(code, str) and code.startswith("Error: ") and "\n" not in code, code
        assert set(Path.cwd().rglob("results.json")) == before
        return code
