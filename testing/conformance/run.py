"""Runs omptarget-conformance on the project's plugins. `make check-conformance` calls it."""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tools.amdgpu import tests as amdgpu_tests
from tools.amdgpu.toolchain import PROCESSOR, ROCRS
from tools.cuda import toolchain as cuda_toolchain
from tools.harness.compiler import Compiler
from tools.harness.process import execute
from tools.harness.runner import SETTINGS
from tools.level_zero import drivers as level_zero_drivers
from tools.level_zero.drivers import CLANG

KERNELS = Path(__file__).resolve().parent / "kernels.c"


@dataclass(frozen=True)
class Subject:
    name: str
    plugin: Path
    image: Path
    settings: dict[str, str] = field(default_factory=dict)


def build(name: str, *flags: str) -> Path:
    command = [f"clang-{CLANG.version}", "-O1", *flags, str(KERNELS)]
    return Compiler().build(command, KERNELS, name, cuda_toolchain.search_path(CLANG))


def subjects(runtime: Path, on_hardware: bool) -> Iterator[Subject]:
    def plugin(name: str, folder: Path = runtime) -> Path:
        return folder / f"libomptarget.rtl.{name}.so"

    spirv = level_zero_drivers.build_spirv(Compiler(), KERNELS)
    if on_hardware:
        yield Subject("level_zero", plugin("level_zero"), spirv)
        return
    tests, library = runtime.parent / "test", build("image.so", "-shared", "-fPIC")
    yield Subject("x86_64", plugin("x86_64"), library)
    yield Subject("mock", plugin("mock", tests / "mock"), library)
    for language in ("c", "rust"):
        yield Subject(f"example in {language}", plugin("example", tests / f"example-{language}"), library)
    cubin = build("image.cubin", "--target=nvptx64-nvidia-cuda", "-march=sm_90", f"--cuda-path={cuda_toolchain.CUDA}")
    for driver in ("full", "lean"):
        settings = {"LD_LIBRARY_PATH": str(tests / "cuda" / driver), "CUDA_STAND_IN_PROXIES": str(library)}
        yield Subject(f"cuda, {driver} driver", plugin("cuda"), cubin, settings)
    flags = ["--target=amdgcn-amd-amdhsa", f"-mcpu={PROCESSOR}", "-mcode-object-version=5", "-nogpulib"]
    flags.append("-fvisibility=protected")
    for rocr in ROCRS:
        # Each block is then one of the driver's, so the stand-in sees a copy that leaves it.
        settings = amdgpu_tests.stand_in(runtime, rocr, [library]) | {"HSA_DISABLE_FRAGMENT_ALLOCATOR": "1"}
        yield Subject(f"amdgpu, ROCr {rocr.release}", plugin("amdgpu"), build("image.hsaco", *flags), settings)
    for quirks in ("old", "system-memory"):
        settings = {"ZE_STAND_IN_DEVICES": "discrete,discrete,integrated", "ZE_STAND_IN_QUIRKS": quirks}
        settings |= level_zero_drivers.stand_in(runtime, [library])
        yield Subject(f"level_zero, {quirks} driver", plugin("level_zero"), spirv, settings)


def leaks(trace: str) -> list[str]:
    """The Level Zero stand-in's device and shared blocks that were not freed. Host blocks stay in its pool."""
    allocated, freed = (re.findall(f"^{verb} ((?:device|shared) .*)", trace, re.M) for verb in ("allocate", "free"))
    return [f"FAILED: a block leaked: {block} bytes" for block in Counter(allocated) - Counter(freed)]


def passes(subject: Subject, checker: Path) -> bool:
    env = {name: value for name, value in os.environ.items() if not SETTINGS.match(name)}
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        trace.touch()
        env |= {"ZE_STAND_IN_TRACE": str(trace), "LIBOMPTARGET_LEVEL_ZERO_CACHE_DIR": folder} | subject.settings
        outcome = execute([str(checker), str(subject.plugin), str(subject.image)], env, Path(folder), 300)
        leaked = leaks(trace.read_text())
    lines = [line for line in outcome.stdout.splitlines() if not re.search(": (passed|skipped)", line)]
    print(f"{subject.name}: " + "\n    ".join([*lines, *leaked, *outcome.stderr.splitlines()]), flush=True)
    return outcome.status == 0 and not leaked


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checker", type=Path, help="the omptarget-conformance command")
    parser.add_argument("runtime", type=Path, help="the folder of the plugins")
    parser.add_argument("--intel-gpu", action="store_true", help="check only Level Zero, on this machine's GPUs")
    options = parser.parse_args()
    found = subjects(options.runtime.resolve(), options.intel_gpu)
    failed = [subject.name for subject in found if not passes(subject, options.checker.resolve())]
    if failed:
        print(f"FAILED: {'; '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
