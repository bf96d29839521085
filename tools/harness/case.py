"""What the tests of the command, the profiler and the tool interfaces share."""

import json
import os
import tempfile
import unittest
from pathlib import Path
from typing import Any

from tools import ROOT
from tools.harness.process import Outcome, execute
from tools.harness.runner import SETTINGS, TESTS, Platform
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain

SOURCES = ROOT / "cli/test-c"
RUNTIME = Path(os.environ.get("RUNTIME", ROOT / "build/lib")).resolve()
COMMAND = RUNTIME.parent / "bin/omptarget"
RELEASES = [int(word) for word in os.environ.get("RELEASES", "14 19 22").split()]
LLVM = Toolchain(SYSTEM_RELEASE)


def build(name: str, *flags: str, release: int = SYSTEM_RELEASE) -> Path:
    source = SOURCES / name
    return Platform(RUNTIME).compile(Toolchain(release), source, source.stem, [f"-I{TESTS}", *flags])


def marked_line(name: str, mark: str) -> int:
    """The number of the line that ends with the comment `mark`."""
    lines = (SOURCES / name).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {mark}"))


class Case(unittest.TestCase):
    """Runs commands in a folder of the test's own, where the loader finds LLVM's runtime by default."""

    maxDiff = None

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.env = {name: value for name, value in os.environ.items() if not SETTINGS.match(name)}
        self.env |= {"LD_LIBRARY_PATH": str(LLVM.lib), "OMP_TARGET_OFFLOAD": "mandatory", "OMP_WAIT_POLICY": "passive"}

    def execute(self, *words: str | Path, status: int = 0, **settings: str) -> Outcome:
        outcome = execute([str(word) for word in words], self.env | settings, self.folder, 120)
        self.assertEqual(outcome.status, status, outcome.stdout + outcome.stderr)
        return outcome

    def omptarget(self, *words: str | Path, status: int = 0, **settings: str) -> Outcome:
        return self.execute(COMMAND, *words, status=status, **settings)

    def report(self, *words: str | Path, **settings: str) -> Any:
        """What a subcommand prints with --json."""
        return json.loads(self.omptarget(words[0], "--json", *words[1:], status=0, **settings).stdout)
