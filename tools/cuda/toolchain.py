"""Installs NVIDIA's assembler and linker, with which every Clang from 14 on builds GPU images without a GPU."""

import argparse
import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.gpu.borrowed import REFERENCE, borrowed_runtime
from tools.harness.compiler import Compiler
from tools.installers.packages import CACHE, apt_install, conda_install
from tools.installers.toolchain import IN_UNSTABLE, RELEASES, SYSTEM_RELEASE, Toolchain, is_fortran

# CUDA 13's tools are on PyPI, but their cubins need a driver for 13. So the GPU bundle sets CUDA_TOOLS=12, whose
# linker is only on conda-forge.
OLDER_TOOLS = os.environ.get("CUDA_TOOLS") == "12"
WHEELS = CACHE / "cuda-13.0"
CUDA = CACHE / "cuda-12.9" if OLDER_TOOLS else WHEELS / "nvidia/cu13"
SUPPORT = Path(__file__).resolve().parent / "support"
GPU_RELEASES = RELEASES[1:]


def architecture(toolchain: Toolchain) -> int:
    """An H100's, if the release knows it."""
    return 90 if toolchain.version >= 16 else 86


def search_path(toolchain: Toolchain) -> str:
    return f"{CUDA}/bin:{CUDA}/clang-{toolchain.version}:{toolchain.search_path}"


def runtime_flags(compiler: Compiler, toolchain: Toolchain) -> list[str]:
    """Where the device runtime comes from."""
    if IN_UNSTABLE and toolchain.version == 21:
        return []
    if not IN_UNSTABLE and toolchain.version == SYSTEM_RELEASE:
        target = ["--target=nvptx64-nvidia-cuda", "-march=sm_90"]
        runtime = borrowed_runtime(compiler, "libomptarget-nvptx-sm_90.bc", target)
        return ["-nogpulib", "-Xoffload-linker", str(runtime), "-lomptarget"]
    if not IN_UNSTABLE and toolchain.has_runtime:
        return [f"--libomptarget-nvptx-bc-path={toolchain.lib}"]
    return ["-nogpulib", f"--ptxas-path={SUPPORT}/ptxas", "-lomptarget"]


def device_flags(compiler: Compiler, toolchain: Toolchain, source: Path, flags: Sequence[str]) -> list[str]:
    arch = f"sm_{architecture(toolchain)}"
    # By the macro, a test program leaves out the cases that no GPU can compile.
    common = [] if is_fortran(source) else [f"--cuda-path={CUDA}", "-Wno-unknown-cuda-version", "-DFOR_GPU"]
    if toolchain.version < 16:
        common += ["-fopenmp-targets=nvptx64-nvidia-cuda", "-Xopenmp-target", f"-march={arch}"]
    elif not any(flag.startswith("--offload-arch") for flag in flags):
        common.append(f"--offload-arch={arch}")
    # Flang marks optimised code as having full debug information, which ptxas refuses.
    if is_fortran(source) and "-g" in flags:
        common.append("-O0")
    return common + runtime_flags(compiler, toolchain)


def build_for_gpu(
    compiler: Compiler, toolchain: Toolchain, source: Path, name: str, flags: Sequence[str], runtime: Path
) -> Path:
    """Builds an executable or library for NVIDIA GPUs. Raises BuildError."""
    own = device_flags(compiler, toolchain, source, flags)
    command = toolchain.command(source, *flags, *own, targets=None, runtime=runtime)
    return compiler.build(command, source, name, search_path(toolchain))


def build_ptx(compiler: Compiler, source: Path, flags: Sequence[str]) -> Path:
    """The PTX of a one-file program, for an older GPU than an H100, with the reference's device runtime in it."""
    link = ["-mlink-builtin-bitcode", f"{REFERENCE.lib}/libomptarget-nvptx-sm_80.bc"]
    link = [word for option in link for word in ("-Xopenmp-target=nvptx64-nvidia-cuda", f"-Xclang={option}")]
    flags = ["-O2", "--offload-arch=sm_80", "--offload-device-only", "-S", *link, *flags]
    return build_for_gpu(compiler, REFERENCE, source, "program.ptx", flags, REFERENCE.lib)


def build_kernel_language(compiler: Compiler, toolchain: Toolchain, source: Path, runtime: Path) -> Path:
    """An executable from CUDA source, which launches its kernels through the offload runtime."""
    device = ["-foffload-via-llvm", "--offload-arch=sm_90", f"--cuda-path={CUDA}", "-nogpulib"]
    if not toolchain.has_runtime:
        device.append(f"--ptxas-path={SUPPORT}/ptxas")
    driver, *words = toolchain.command(source, "-O1", *device, "-lomptarget", "-lomp", targets=None, runtime=runtime)
    command = [driver, "-x", "cuda", *(word for word in words if not word.startswith("-fopenmp"))]
    return compiler.build(command, source, source.stem, search_path(toolchain))


def pip_install(folder: Path, *packages: str) -> None:
    """Unpacks wheels in a folder of their own, once."""
    if (folder / "complete").exists():
        return
    if not importlib.util.find_spec("pip"):
        apt_install("python3-pip")
    print(f"Installing from PyPI in {folder}: {' '.join(packages)}", flush=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--upgrade", "--root-user-action=ignore"]
    subprocess.run([*pip, "--target", folder, *packages], check=True)
    (folder / "complete").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", type=int, nargs="*", metavar="RELEASE", help="of Clang, to install too")
    releases = parser.parse_args().releases
    if unknown := set(releases) - set(GPU_RELEASES):
        parser.error(f"release {min(unknown)} cannot build for NVIDIA GPUs")
    for release in {REFERENCE.version, *releases}:
        Toolchain(release).install(fortran=False)
    if OLDER_TOOLS:
        conda_install(CUDA, "cuda-nvcc-tools=12.9")
    else:
        pip_install(WHEELS, "nvidia-cuda-nvcc==13.0.88", "nvidia-nvvm==13.0.88")
    # Clang does not take a folder without it for a CUDA installation.
    (CUDA / "include").mkdir(exist_ok=True)
    # Up to 18, the linker wrapper runs whichever `clang` is on the PATH, and a newer one rejects its options.
    for release in {17, 18}.intersection(releases):
        link = CUDA / f"clang-{release}/clang"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(Toolchain(release).lib.parent / f"bin/clang-{release}")


if __name__ == "__main__":
    main()
