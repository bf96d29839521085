"""Builds test programs for AMD GPUs and runs them on ROCr over the stand-in driver. `make check-amdgpu` calls it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT
from tools.amdgpu.toolchain import PROCESSOR, ROCR_5, ROCR_6, ROCR_UNSTABLE, ROCRS, Rocr, build_for_gpu
from tools.gpu.borrowed import REFERENCE
from tools.gpu.platform import Proxied
from tools.harness import runner
from tools.harness.process import Outcome
from tools.harness.programs import Case, Program
from tools.harness.runner import Build, Platform, Result
from tools.installers.toolchain import IN_UNSTABLE, SYSTEM_RELEASE, Toolchain

OWN_TESTS = ROOT / "plugins/amdgpu/test-c"


def stand_in(runtime: Path, rocr: Rocr, proxies: Sequence[Path]) -> dict[str, str]:
    """The settings with which a program finds the stand-in's GPUs."""
    library = str(runtime.parent / f"test/amdgpu/stand_in_{rocr.release}.so")
    return {
        "LD_LIBRARY_PATH": str(rocr.lib),
        "LD_PRELOAD": library,
        "HSA_TOOLS_LIB": library,
        "AMDGPU_STAND_IN_PROXIES": ":".join(map(str, proxies)),
    }


class StandIn(Proxied):
    name = "amdgpu"
    releases: Sequence[int] = (REFERENCE.version,)
    unified_memory = {"HSA_XNACK": "1"}
    rocr = ROCR_5
    processor = PROCESSOR

    def applies(self, program: Program, case: Case) -> bool:
        """A case whose name begins with `rocr_5` or `rocr_6` is for that release alone."""
        is_for_other = case.name.startswith("rocr_") and not case.name.startswith(f"rocr_{self.rocr.release}")
        return not is_for_other and super().applies(program, case)

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        built = build_for_gpu(self.compiler, toolchain, source, name, flags, self.runtime, self.processor)
        for_gpu = ("--offload-arch", "-mcode-object-version", "-fopenmp-target-jit")
        return self.add_proxy(built, toolchain, source, [flag for flag in flags if not flag.startswith(for_gpu)])

    def expand(self, text: str, toolchain: Toolchain) -> str:
        return super().expand(text.replace("{rocr}", str(self.rocr.lib)), toolchain)

    def environment(self, build: Build) -> dict[str, str]:
        env, own = super().environment(build), stand_in(self.runtime, self.rocr, self.proxies_of(build))
        return env | own | {"LD_LIBRARY_PATH": f"{env['LD_LIBRARY_PATH']}:{own['LD_LIBRARY_PATH']}"}


class Newer(StandIn):
    name = "amdgpu-rocr-6"
    rocr = ROCR_UNSTABLE if IN_UNSTABLE else ROCR_6


class RunAhead(StandIn):
    name = "amdgpu-run-ahead"

    def applies(self, program: Program, case: Case) -> bool:
        # These count the calls of constructs that wait, or turn run-ahead on by themselves.
        return program.source.name not in ("counts.c", "run_ahead.c") and super().applies(program, case)

    def environment(self, build: Build) -> dict[str, str]:
        return super().environment(build) | {"LIBOMPTARGET_RUN_AHEAD": "1"}


class Differential(Newer):
    name = "amdgpu-differential"

    def applies(self, program: Program, case: Case) -> bool:
        return case.name.startswith("like_llvm")

    def test(self, build: Build, case: Case, title: str) -> Result:
        if build.toolchain.version not in (REFERENCE.version, SYSTEM_RELEASE):
            return Result("skipped", title)
        return self.compare_with_llvm(build, build, case, title, "AMDGPU_STAND_IN_TRACE")

    def trace(self, build: Build, case: Case, variable: str, **settings: str) -> tuple[list[str], Outcome, str]:
        """Stacks differ on purpose: LLVM's dynamic stack replaces a kernel's fixed frames, and ours adds to them."""
        lines, outcome, command = super().trace(build, case, variable, **settings)
        return [line for line in lines if not line.startswith("dynamic stack")], outcome, command

    def environment(self, build: Build) -> dict[str, str]:
        # LLVM 22 gives no heap to the device runtime that its programs borrow.
        return super().environment(build) | {"AMDGPU_STAND_IN_HEAP": str(int(build.toolchain == REFERENCE))}


def platforms(runtime: Path) -> list[Platform]:
    if IN_UNSTABLE:
        return [Newer(runtime)]
    if ROCR_6 not in ROCRS:
        print("Without micromamba there is no ROCr 6, so its tests and the comparison with LLVM are left out.")
        return [StandIn(runtime), RunAhead(runtime)]
    return [StandIn(runtime), Newer(runtime), RunAhead(runtime), Differential(runtime)]


if __name__ == "__main__":
    sys.exit(runner.main(platforms, __doc__))
