"""Builds test programs for spirv64-intel and runs them on a Level Zero driver. `--platform` picks the driver."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT
from tools.gpu.platform import Proxied
from tools.harness import runner
from tools.harness.compiler import Compiler
from tools.harness.process import Outcome
from tools.harness.programs import Case, Program
from tools.harness.runner import Build, Platform
from tools.installers.toolchain import Toolchain
from tools.level_zero.drivers import CLANG, INTEL_MODELS, SPIRV_FLAGS, intel_without_gpu, stand_in

OWN_TESTS = ROOT / "plugins/level-zero/test-c"
# What the SPIR-V back end would refuse in kernels that only the proxy runs.
LENIENCY = [
    "-mllvm",
    "--spirv-ext=+SPV_INTEL_variable_length_array,+SPV_INTEL_function_pointers",
    "-D__builtin_frame_address(level)=0",
]
# Each case has the driver compile, unless it is about the cache.
NO_CACHE = {"LIBOMPTARGET_LEVEL_ZERO_CACHE_SIZE": "0"}


def build_for_gpu(compiler: Compiler, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
    command = toolchain.command(source, *flags, *SPIRV_FLAGS, targets=None)
    return compiler.build(command, source, name, toolchain.search_path)


class Hardware(Platform):
    """The machine's own loader, driver and GPUs."""

    name = "hardware"
    features = frozenset[str]()
    releases = (CLANG.version,)

    def applies(self, program: Program, case: Case) -> bool:
        return program.source.parent == OWN_TESTS

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        return build_for_gpu(self.compiler, toolchain, source, name, flags)

    def environment(self, build: Build) -> dict[str, str]:
        return super().environment(build) | NO_CACHE


class IntelWithoutGpu(Hardware):
    """Intel's driver and compiler. They judge every call, but nothing runs."""

    def __init__(self, runtime: Path, model: str) -> None:
        super().__init__(runtime)
        self.name, self.model = f"intel-{model}", model

    def applies(self, program: Program, case: Case) -> bool:
        # An event that is polled is never signalled.
        return super().applies(program, case) and "nowait" not in case.name

    def environment(self, build: Build) -> dict[str, str]:
        env = super().environment(build)
        return env | intel_without_gpu(self.model, env["LD_LIBRARY_PATH"]) | {"NOTHING_RUNS": "1"}


class StandIn(Proxied):
    releases = (CLANG.version,)
    unified_memory = {"ZE_STAND_IN_QUIRKS": "system-memory"}

    def __init__(self, runtime: Path, kind: str) -> None:
        super().__init__(runtime)
        self.name, self.kind = f"stand-in-{kind}", kind

    def applies(self, program: Program, case: Case) -> bool:
        # The proxy supplies a device runtime, and the plugin refuses Clang 22's device constructors.
        if program.source.name in ("no_device_runtime.c", "classes.cpp"):
            return False
        if program.source.parent == OWN_TESTS / "stand-in":
            return self.kind == "discrete"
        return super().applies(program, case)

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        own = flags if source.parent == OWN_TESTS else [*flags, *LENIENCY]
        return self.add_proxy(build_for_gpu(self.compiler, toolchain, source, name, own), toolchain, source, flags)

    def environment(self, build: Build) -> dict[str, str]:
        devices = {"ZE_STAND_IN_DEVICES": f"{self.kind},{self.kind}"}
        if build.toolchain.version >= 23:
            devices["ZE_STAND_IN_PROXY_IS_FROM_CLANG_23"] = "1"
        return super().environment(build) | NO_CACHE | stand_in(self.runtime, self.proxies_of(build)) | devices

    def run(self, build: Build, case: Case, **settings: str) -> tuple[Outcome, str]:
        with tempfile.NamedTemporaryFile() as trace:
            return super().run(build, case, ZE_STAND_IN_TRACE=trace.name, **settings)


class RunAhead(StandIn):
    def __init__(self, runtime: Path, kind: str) -> None:
        super().__init__(runtime, kind)
        self.name += "-run-ahead"

    def environment(self, build: Build) -> dict[str, str]:
        return super().environment(build) | {"LIBOMPTARGET_RUN_AHEAD": "1"}


def platforms(runtime: Path) -> list[Platform]:
    stand_ins = [way(runtime, kind) for way in (StandIn, RunAhead) for kind in ("discrete", "integrated")]
    return [*stand_ins, *(IntelWithoutGpu(runtime, model) for model in INTEL_MODELS), Hardware(runtime)]


if __name__ == "__main__":
    sys.exit(runner.main(platforms, __doc__))
