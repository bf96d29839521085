"""What differs between the bundles for NVIDIA's and AMD's GPUs."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from tools import ROOT
from tools.amdgpu import tests as amdgpu
from tools.amdgpu.toolchain import ROCR_5
from tools.cuda import tests as cuda
from tools.cuda.toolchain import CUDA
from tools.gpu.platform import Proxied
from tools.installers.toolchain import SYSTEM_RELEASE

SOURCES = ROOT / "gpu-bundle"


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, cwd=ROOT)


def build_raw(folder: Path, *words: str | Path) -> None:
    run("cc", "-O2", "-Wall", "-Werror", SOURCES / "raw.c", *words, "-o", folder / "raw")


class Vendor(ABC):
    plugin: str
    # How the names of the stand-in's settings begin.
    prefix: str
    architecture: str
    platform: Proxied
    # The folders of the plugin's tests that suit hardware. The first suits it even where a case steers the stand-in.
    tests: list[Path]
    # What a real GPU needs for unified shared memory.
    unified_memory: Mapping[str, str] = {}

    @abstractmethod
    def add_baseline(self, folder: Path) -> None:
        """Builds the program `raw`, and its kernel as `raw.image`."""

    @abstractmethod
    def stand_in(self) -> dict[str, str]:
        """The settings with which the bundle's script finds the stand-in."""


class Nvidia(Vendor):
    plugin, prefix, architecture = "cuda", "CUDA_STAND_IN_", "sm_90"
    platform: cuda.StandIn

    def __init__(self, runtime: Path) -> None:
        self.platform = cuda.StandIn(runtime)
        self.tests = [cuda.OWN_TESTS / "portable", cuda.OWN_TESTS / "images"]

    def add_baseline(self, folder: Path) -> None:
        driver = self.platform.driver_folder / "libcuda.so.1"
        build_raw(folder, "-Iffi", "-Itesting/stand-ins/cuda", SOURCES / "raw_cuda.c", driver)
        run(CUDA / "bin/ptxas", "-arch", self.architecture, SOURCES / "raw.ptx", "-o", folder / "raw.image")

    def stand_in(self) -> dict[str, str]:
        """Managed memory fails, since the default run must do without it."""
        return {
            "LD_LIBRARY_PATH": str(self.platform.driver_folder),
            "CUDA_STAND_IN_PROXIES": ":".join(map(str, self.platform.proxies.values())),
            "CUDA_STAND_IN_FAIL": "cuMemAllocManaged:801",
        }


class Amd(Vendor):
    plugin, prefix = "amdgpu", "AMDGPU_STAND_IN_"
    unified_memory = amdgpu.StandIn.unified_memory
    platform: amdgpu.StandIn

    def __init__(self, runtime: Path, processor: str) -> None:
        self.platform = amdgpu.Newer(runtime)
        self.platform.processor = self.architecture = processor
        self.tests = [amdgpu.OWN_TESTS / "portable"]

    def add_baseline(self, folder: Path) -> None:
        # Linked to the oldest release, so that it runs on each.
        library = [f"{ROCR_5.lib}/libhsa-runtime64.so.1", f"-Wl,-rpath-link,{ROCR_5.lib}"]
        build_raw(folder, "-isystem", ROCR_5.include, SOURCES / "raw_hsa.c", *library)
        target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={self.architecture}", "-mcode-object-version=5", "-nogpulib"]
        run(f"clang-{SYSTEM_RELEASE}", "-O2", *target, SOURCES / "raw_kernel.c", "-o", folder / "raw.image")

    def stand_in(self) -> dict[str, str]:
        major, minor, stepping = self.architecture[3:-2], *self.architecture[-2:]
        return amdgpu.stand_in(self.platform.runtime, self.platform.rocr, list(self.platform.proxies.values())) | {
            "AMDGPU_STAND_IN_ARCHITECTURE": f"{major}{int(minor):02}{int(stepping, 16):02}",
            "AMDGPU_STAND_IN_HEAP": "0",
        }
