"""Installs what the Level Zero tests need, and knows how to build for and run on each driver that they use."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from tools.harness.compiler import Compiler
from tools.installers.packages import CACHE, apt_install, apt_unpack
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain

CLANG = Toolchain(SYSTEM_RELEASE)
SPIRV_FLAGS = ["-fopenmp-targets=spirv64-intel", "-nogpulib"]
if CLANG.version < 23:
    # No device runtime is packaged, so calls to it stay unresolved. Clang 23 allows that by itself.
    SPIRV_FLAGS += ["-Xoffload-linker", "--allow-partial-linkage"]
else:
    # Except for Intel's SYCL compiler, unstable's glibc declares a 128-bit complex type, which SPIR-V lacks.
    SPIRV_FLAGS += ["-D__INTEL_LLVM_COMPILER", "-DSYCL_LANGUAGE_VERSION"]
VALIDATION = {"ZE_ENABLE_VALIDATION_LAYER": "1", "ZE_ENABLE_PARAMETER_VALIDATION": "1"}
# Only unpacked, so that it replaces no driver that the machine has.
INTEL_DRIVER = CACHE / "intel-driver"
INTEL_PACKAGES = ["intel-opencl-icd", "libigc1", "libigdfcl1", "libigdgmm12", "libllvmspirvlib14", "libopencl-clang14"]
# The driver's names for GPUs, with their slices, subslices and execution units.
INTEL_MODELS = {"tgllp": "1x6x16", "dg2": "2x4x16", "pvc": "2x4x8"}


def build_spirv(compiler: Compiler, source: Path) -> Path:
    """Plain SPIR-V from OpenCL C."""
    language = ["-x", "cl", "-cl-std=CL2.0", "-fdollars-in-identifiers"]
    command = [f"clang-{CLANG.version}", "--target=spirv64", *language, "-O1", "-c", str(source)]
    return compiler.build(command, source, "image.spv", CLANG.search_path)


def stand_in(runtime: Path, proxies: Sequence[Path] = ()) -> dict[str, str]:
    """Settings under which the real loader validates each call and passes it to the stand-in."""
    settings = VALIDATION | {"ZE_ENABLE_ALT_DRIVERS": str(runtime.parent / "test/level-zero/libze_stand_in.so")}
    return settings | ({"ZE_STAND_IN_PROXY": ":".join(map(str, proxies))} if proxies else {})


def intel_without_gpu(model: str, library_path: str = "") -> dict[str, str]:
    """Settings under which Intel's driver compiles and encodes everything for a GPU, and then discards the commands."""
    libraries = INTEL_DRIVER / "usr/lib/x86_64-linux-gnu"
    return VALIDATION | {
        "LD_LIBRARY_PATH": f"{libraries}:{library_path}".rstrip(":"),
        "ZE_ENABLE_ALT_DRIVERS": str(libraries / "libze_intel_gpu.so.1"),
        "NEOReadDebugKeys": "1",
        "SetCommandStreamReceiver": "1",
        "AUBDumpCaptureFileName": os.devnull,
        "ProductFamilyOverride": model,
        "HardwareInfoOverride": INTEL_MODELS[model],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler-only", action="store_true", help="for a machine that has its own loader and driver")
    options = parser.parse_args()
    CLANG.install(fortran=False)
    apt_install("spirv-tools")
    if not options.compiler_only:
        apt_install("libze1", "libze-dev", "libllvm14", "libclang-cpp14")
        apt_unpack(INTEL_DRIVER, *INTEL_PACKAGES)


if __name__ == "__main__":
    main()
