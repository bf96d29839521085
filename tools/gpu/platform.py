"""What the test platforms of the stand-in GPU drivers share."""

import difflib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.harness.process import Outcome
from tools.harness.programs import Case
from tools.harness.runner import NOT_COMPILED, Build, Platform, Result, failure
from tools.installers.toolchain import Toolchain


class Proxied(Platform):
    """Each program is built twice: for the GPU, and for x86_64, whose kernels the stand-in runs in its place."""

    features = frozenset({"devices", "fortran", "large", "mistake", "unified"})
    # The settings with which the stand-in's kernels reach all host memory.
    unified_memory: Mapping[str, str]

    def __init__(self, runtime: Path) -> None:
        super().__init__(runtime)
        self.proxies: dict[Path, Path] = {}

    def add_proxy(self, built: Path, toolchain: Toolchain, source: Path, flags: Sequence[str]) -> Path:
        """Builds the twin of a file for the GPU, and gives that file."""
        self.proxies[built] = super().compile(toolchain, source, built.name, flags)
        return built

    def proxies_of(self, build: Build) -> list[Path]:
        return [self.proxies[file] for file in (build.executable, build.library) if file]

    def run(self, build: Build, case: Case, **settings: str) -> tuple[Outcome, str]:
        if "unified" in case.needs:
            settings.update(self.unified_memory)
        return super().run(build, case, **settings)

    def trace(self, build: Build, case: Case, variable: str, **settings: str) -> tuple[list[str], Outcome, str]:
        """Runs a case, and also gives the lines of the stand-in's trace. `variable` names the file for it."""
        with tempfile.NamedTemporaryFile("r") as file:
            outcome, command = self.run(build, case, **settings, **{variable: file.name})
            return file.read().splitlines(), outcome, command

    def compare_with_llvm(self, theirs: Build, ours: Build, case: Case, title: str, variable: str) -> Result:
        """What reaches the kernels must be what LLVM's runtime of the same release gives them."""
        path = self.environment(ours)["LD_LIBRARY_PATH"]
        traces = []
        for build, libraries in (theirs, path.removeprefix(f"{self.runtime}:")), (ours, path):
            lines, outcome, command = self.trace(build, case, variable, LD_LIBRARY_PATH=libraries)
            if outcome.status == NOT_COMPILED:
                return Result("skipped", title)
            if outcome.status != 0 or not lines:
                return failure(title, "it failed or launched nothing", outcome, command)
            traces.append(lines)
        difference = list(difflib.unified_diff(traces[0], traces[1], "LLVM", "ours", lineterm="", n=0))
        return Result("failed", title, "\n    ".join(difference)) if difference else Result("passed", title)
