"""What the test platforms of the stand-in GPU drivers share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.harness.process import Outcome
from tools.harness.programs import Case
from tools.harness.runner import Build, Platform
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
