"""Builds test programs for NVIDIA GPUs and runs them over the stand-in driver. `make check-cuda` calls it."""

import contextlib
import dataclasses
import re
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tools import ROOT
from tools.cuda.toolchain import CUDA, architecture, build_for_gpu, build_kernel_language, build_ptx
from tools.gpu.borrowed import REFERENCE
from tools.gpu.platform import Proxied
from tools.harness import runner
from tools.harness.compiler import BuildError
from tools.harness.programs import Case, Program
from tools.harness.runner import Build, Platform, Result
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain

OWN_TESTS = ROOT / "plugins/cuda/test-c"
REWRITTEN = OWN_TESTS / "stand-in/other_images.cpp"
KERNEL_LANGUAGE = OWN_TESTS / "images/kernel_language.cpp"
# An ELF64 header as far as its machine, which is NVIDIA's.
CUBIN = re.compile(rb"\x7fELF\x02\x01\x01.{11}\xbe\x00", re.DOTALL)


class StandIn(Proxied):
    name = "cuda"
    releases = (REFERENCE.version,)
    unified_memory = {"CUDA_STAND_IN_HMM": "1"}
    driver = "full"

    @property
    def driver_folder(self) -> Path:
        return self.runtime.parent / "test/cuda" / self.driver

    def applies(self, program: Program, case: Case) -> bool:
        return program.source not in (REWRITTEN, KERNEL_LANGUAGE) and super().applies(program, case)

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        built = build_for_gpu(self.compiler, toolchain, source, name, flags, self.runtime)
        portable = [flag for flag in flags if not flag.startswith(("--offload-arch", "-fopenmp-target-jit"))]
        return self.add_proxy(built, toolchain, source, portable)

    def environment(self, build: Build) -> dict[str, str]:
        env = super().environment(build)
        return env | {
            "LD_LIBRARY_PATH": f"{env['LD_LIBRARY_PATH']}:{self.driver_folder}",
            "CUDA_STAND_IN_ARCHITECTURE": str(architecture(build.toolchain)),
            "CUDA_STAND_IN_PROXIES": ":".join(map(str, self.proxies_of(build))),
            "CUDA_STAND_IN_PTXAS": str(CUDA / "bin/ptxas"),
        }


class RunAhead(StandIn):
    name = "cuda-run-ahead"

    def applies(self, program: Program, case: Case) -> bool:
        # These count the calls of constructs that wait, or turn run-ahead on by themselves.
        return program.source.name not in ("counts.c", "run_ahead.c") and super().applies(program, case)

    def environment(self, build: Build) -> dict[str, str]:
        return super().environment(build) | {"LIBOMPTARGET_RUN_AHEAD": "1"}


class Lean(StandIn):
    """A driver without the calls that the plugin can do without."""

    name = "cuda-lean"
    driver = "lean"

    def applies(self, program: Program, case: Case) -> bool:
        chosen = program.source.parent == OWN_TESTS / "portable" or program.source.stem in ("strided", "transfers")
        return chosen and super().applies(program, case)


class KernelLanguage(StandIn):
    name = "cuda-kernel-language"

    def applies(self, program: Program, case: Case) -> bool:
        return program.source == KERNEL_LANGUAGE

    def compile(self, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str]) -> Path:
        return build_kernel_language(self.compiler, toolchain, source, self.runtime)

    def proxies_of(self, build: Build) -> list[Path]:
        return []


def relabel(cubin: memoryview, abi_version: int) -> None:
    """Gives an sm_90 cubin the header of another ELF ABI version: 7 is CUDA 12's, and 8 is CUDA 13's."""
    cubin[7:9] = bytes([0x33 if abi_version == 7 else 0x41, abi_version])
    struct.pack_into("<I", cubin, 48, 0x005A055A if abi_version == 7 else 0x06005A04)


class Editing(StandIn):
    @contextlib.contextmanager
    def edited(self, build: Build, edit: Callable[[memoryview], None]) -> Iterator[Build]:
        """A copy of the program. `edit` gets its bytes from the start of the cubin on."""
        program = bytearray(build.executable.read_bytes())
        header = CUBIN.search(program)
        if not header:
            raise BuildError("the program holds no cubin")
        edit(memoryview(program)[header.start() :])
        with tempfile.TemporaryDirectory() as folder:
            executable = Path(folder, build.executable.name)
            executable.write_bytes(program)
            executable.chmod(0o755)
            self.proxies[executable] = self.proxies[build.executable]
            yield dataclasses.replace(build, executable=executable)


class Differential(Editing):
    name = "cuda-differential"

    def applies(self, program: Program, case: Case) -> bool:
        return case.name.startswith("like_llvm")

    def test(self, build: Build, case: Case, title: str) -> Result:
        if build.toolchain.version not in (REFERENCE.version, SYSTEM_RELEASE):
            return Result("skipped", title)
        # LLVM 19 reads only the older header.
        with self.edited(build, lambda cubin: relabel(cubin, 7)) as older:
            return self.compare_with_llvm(older, build, case, title, "CUDA_STAND_IN_TRACE")


class Rewritten(Editing):
    """A program whose cubin is replaced by an image that no compiler here embeds. The case's name says which."""

    name = "cuda-rewritten"

    def applies(self, program: Program, case: Case) -> bool:
        return program.source == REWRITTEN

    def test(self, build: Build, case: Case, title: str) -> Result:
        with self.edited(build, lambda cubin: self.rewrite(cubin, build, case)) as rewritten:
            return super().test(rewritten, case, title)

    def rewrite(self, cubin: memoryview, build: Build, case: Case) -> None:
        program_headers, section_headers = struct.unpack_from("<QQ", cubin, 32)
        size = program_headers + 56 * struct.unpack_from("<H", cubin, 56)[0]
        if case.name.startswith("ptx"):
            text = build_ptx(self.compiler, build.program.source, [f"-I{runner.TESTS}"]).read_bytes()
            if case.name == "ptx_with_a_mistake":
                text = text.replace(b"ret;", b"oops")
            if len(text) >= size:
                raise BuildError("the PTX does not fit in the cubin's place")
            cubin[:size] = text.ljust(size, b"\0")
        elif case.name == "truncated":
            struct.pack_into("<Q", cubin, 40, section_headers + size)
        else:
            relabel(cubin, int(case.name.removeprefix("abi_version_")))


def platforms(runtime: Path) -> list[Platform]:
    return [kind(runtime) for kind in (StandIn, RunAhead, Lean, KernelLanguage, Differential, Rewritten)]


if __name__ == "__main__":
    sys.exit(runner.main(platforms, __doc__))
