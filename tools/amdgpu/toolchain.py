"""Installs ROCr, AMD's HSA runtime, for the tests. Debian's Clang builds images for AMD GPUs without ROCm."""

import argparse
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.harness.compiler import Compiler
from tools.installers.packages import CACHE, apt_install, apt_unpack, conda_install
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain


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
SUPPORT = Path(__file__).resolve().parent / "support"
# The newest release that is packaged with a device runtime for AMD.
REFERENCE = Toolchain(19)
# An MI250X's, unless a program's flags name another.
PROCESSOR = "gfx90a"


def borrowed_runtime(compiler: Compiler, processor: str) -> Path:
    """The reference's device runtime, as bitcode for the system's Clang."""
    shim, v = SUPPORT / "shim.c", REFERENCE.version
    script = (
        f"clang-{v} --target=amdgcn-amd-amdhsa -mcpu={processor} -O2 -flto -nogpulib "
        f"-Xclang -mcode-object-version=none -c {shlex.quote(str(shim))} && "
        f'llvm-link-{v} {shlex.quote(str(REFERENCE.lib))}/libomptarget-amdgpu-{processor}.bc shim.o -o "$2"'
    )
    return compiler.build(["sh", "-c", script, "sh"], shim, "runtime.bc", REFERENCE.search_path)


def device_flags(compiler: Compiler, toolchain: Toolchain, flags: Sequence[str]) -> list[str]:
    named = [flag for flag in flags if flag.startswith("--offload-arch=")]
    targets = named or [f"--offload-arch={PROCESSOR}"]
    # By the macro, a test program leaves out the cases that no GPU can compile.
    common = ["-nogpulib", "-DFOR_GPU", *([] if named else targets)]
    if toolchain == REFERENCE:
        stubs = SUPPORT / "no_libc.c"
        command = toolchain.command(stubs, "-O2", "-c", "-fPIC", "-nogpulib", *targets, targets=None)
        built = compiler.build(command, stubs, "no_libc.o", toolchain.search_path)
        # With less optimisation, this release crashes on some programs.
        return [*common, "-O2", str(built), "-lomptarget.devicertl"]
    if not any(flag.startswith("-mcode-object-version") for flag in flags):
        common.append("-mcode-object-version=5")
    processor = targets[0].split("=")[1].split(":")[0]
    return [*common, "-Xoffload-linker", str(borrowed_runtime(compiler, processor)), "-lomptarget"]


def build_for_gpu(
    compiler: Compiler, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str], runtime: Path
) -> Path:
    """Builds an executable or library for AMD GPUs. Raises BuildError."""
    own = device_flags(compiler, toolchain, flags)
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
    apt_install("libelf1", "libnuma1")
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
