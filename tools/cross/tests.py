"""Builds test programs for an Arm or POWER host, and runs them under qemu-user on what build.py has built."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT
from tools.cross.build import HOSTS
from tools.harness import runner
from tools.harness.programs import Case, Program
from tools.harness.runner import Build, Platform
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain, is_fortran

WITHOUT_LIBOMP = ROOT / "tools/cross"
# QEMU 7.2 itself aborts when the child of a program with threads starts a thread.
BEYOND_THE_EMULATOR = {"a_child_offloads_from_a_parallel_region", "a_forked_child_starts_workers_of_its_own"}


class Emulated(Platform):
    features = Platform.features - {"large", "loader"}
    releases = (SYSTEM_RELEASE,)

    def __init__(self, runtime: Path) -> None:
        super().__init__(runtime)
        if runtime.parent.name not in HOSTS:
            raise SystemExit(f"--runtime must be BUILD/cross/HOST/lib, where HOST is one of {', '.join(HOSTS)}")
        self.host = HOSTS[runtime.parent.name]
        self.name = self.host.name

    def applies(self, program: Program, case: Case) -> bool:
        links = self.host.has_libraries or program.source.parent == WITHOUT_LIBOMP
        return links and case.name not in BEYOND_THE_EMULATOR and super().applies(program, case)

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        triple = self.host.triple
        own = [f"--target={triple}", f"-L{self.runtime}", f"-L{self.host.libraries}"]
        if is_fortran(source):
            own += ["-resource-dir", str(self.host.libraries)]
        command = toolchain.command(source, *own, *flags, targets=triple)
        return self.compiler.build(command, source, name, toolchain.search_path)

    def check_build(self, build: Build) -> None:
        """LLVM's runtime is not installed for these hosts, so no program can run on it."""

    def environment(self, build: Build) -> dict[str, str]:
        return super().environment(build) | {"LD_LIBRARY_PATH": f"{self.runtime}:{self.host.libraries}"}

    def prefix(self, build: Build) -> list[str]:
        return self.host.emulator


if __name__ == "__main__":
    sys.exit(runner.main(lambda runtime: [Emulated(runtime)], __doc__))
