"""Installs ROCr, AMD's HSA runtime, for the tests. Debian's Clang builds images for AMD GPUs without ROCm."""

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.gpu.borrowed import REFERENCE, borrowed_runtime
from tools.harness.compiler import Compiler
from tools.installers import unstable
from tools.installers.packages import CACHE, apt_install, apt_unpack, conda_install
from tools.installers.toolchain import IN_UNSTABLE, SYSTEM_RELEASE, Toolchain, is_fortran


@dataclass(frozen=True)
class Rocr:
    release: int
    lib: Path
    include: Path


# Unpacked and not installed, so that no other program of this machine finds it.
DEBIAN = CACHE / "rocr-debian"
CONDA = CACHE / "rocr-6.3.3"
ROCR_5 = Rocr(5, DEBIAN / "usr/lib/x86_64-linux-gnu", DEBIAN / "usr/include")
# Only this one knows gfx942, APUs and code objects of version 6, and has all the calls that LLVM's runtime needs.
ROCR_6 = Rocr(6, CONDA / "lib", CONDA / "include")
ROCRS = [ROCR_5, ROCR_6] if shutil.which("micromamba") else [ROCR_5]
# Debian unstable has a later one of release 6, to go with its compilers.
ROCR_UNSTABLE = Rocr(6, unstable.ROCR / "usr/lib/x86_64-linux-gnu", ROCR_6.include)
SUPPORT = Path(__file__).resolve().parent / "support"
# An MI250X's, unless a program's flags name another.
PROCESSOR = "gfx90a"


def runtime_flags(compiler: Compiler, toolchain: Toolchain, targets: Sequence[str]) -> list[str]:
    """Where the device runtime comes from."""
    if IN_UNSTABLE:
        return ["-Xoffload-linker", "-lompdevice", "-lomptarget"]
    if toolchain == REFERENCE:
        stubs = SUPPORT / "no_libc.c"
        command = toolchain.command(stubs, "-O2", "-c", "-fPIC", "-nogpulib", *targets, targets=None)
        built = compiler.build(command, stubs, "no_libc.o", toolchain.search_path)
        # With less optimisation, this release crashes on some programs.
        return ["-O2", str(built), "-lomptarget.devicertl"]
    processor = targets[0].split("=")[1].split(":")[0]
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={processor}", "-Xclang", "-mcode-object-version=none"]
    runtime = borrowed_runtime(compiler, f"libomptarget-amdgpu-{processor}.bc", target, SUPPORT / "shim.c")
    return ["-Xoffload-linker", str(runtime), "-lomptarget"]


def device_flags(
    compiler: Compiler, toolchain: Toolchain, source: Path, flags: Sequence[str], processor: str
) -> list[str]:
    named = [flag for flag in flags if flag.startswith("--offload-arch=")]
    targets = named or [f"--offload-arch={processor}"]
    # By the macro, a test program leaves out the cases that no GPU can compile.
    common = ["-nogpulib", *([] if is_fortran(source) else ["-DFOR_GPU"]), *([] if named else targets)]
    versions = [flag for flag in flags if flag.startswith("-mcode-object-version")]
    # Debian 12's ROCr refuses the version that later releases emit.
    if toolchain.version == SYSTEM_RELEASE and not versions:
        common.append("-mcode-object-version=5")
    return common + runtime_flags(compiler, toolchain, [*targets, *versions])


def build_for_gpu(
    compiler: Compiler,
    toolchain: Toolchain,
    source: Path,
    name: str,
    flags: Sequence[str],
    runtime: Path,
    processor: str = PROCESSOR,
) -> Path:
    """Builds an executable or library for AMD GPUs. Raises BuildError."""
    own = device_flags(compiler, toolchain, source, flags, processor)
    command = toolchain.command(source, *flags, *own, targets=None, runtime=runtime)
    return compiler.build(command, source, name, toolchain.search_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--headers", type=int, choices=(5, 6), help="only print the flags for that release's headers")
    if release := parser.parse_args().headers:
        print(f"-isystem {ROCR_6.include}" if release == ROCR_6.release else "", f"-isystem {ROCR_5.include}")
        return
    for release in REFERENCE.version, SYSTEM_RELEASE:
        Toolchain(release).install(fortran=False)
    apt_install("libelf1", "libnuma1", f"libclang-rt-{SYSTEM_RELEASE}-dev")
    apt_unpack(
        DEBIAN, "libhsa-runtime64-1", "libhsa-runtime-dev", "libhsakmt1", "libdrm2", "libdrm-amdgpu1", "libdrm-dev"
    )
    # The kernel's header for the driver looks for them under this name.
    if not (ROCR_5.include / "drm").exists():
        (ROCR_5.include / "drm").symlink_to("libdrm")
    if ROCR_6 in ROCRS:
        conda_install(CONDA, "rocr-runtime=6.3.3")


if __name__ == "__main__":
    main()
