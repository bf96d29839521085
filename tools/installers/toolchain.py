"""Installs Clang 13 to 23 and Flang 22 side by side, and other Debian packages, and says what it installs.

Debian's releases come with LLVM's offload runtime. The others come from conda-forge, without it, and need micromamba.
In Debian unstable, releases 21 and 23 are Debian's own, with Flang and the runtime, and there are no others.
"""

import argparse
import functools
import os
from dataclasses import dataclass
from pathlib import Path

from tools.installers.packages import CACHE, apt_install, apt_unpack, conda_install

TRIPLE = "x86_64-pc-linux-gnu"
RELEASES = tuple(range(13, 24))
UNSTABLE_RELEASES = (21, 23)
IN_UNSTABLE = "IN_UNSTABLE" in os.environ
CONDA_RELEASES = () if IN_UNSTABLE else (17, 18, 20, 21, 23)
# The releases that have Flang. Their runtimes are installed in the system.
FLANG_RELEASES = UNSTABLE_RELEASES if IN_UNSTABLE else (22,)
# The one whose libomp and tools serve the others too.
SYSTEM_RELEASE = FLANG_RELEASES[-1]


def is_fortran(source: Path) -> bool:
    return source.suffix.lower() == ".f90"


@dataclass(frozen=True)
class Toolchain:
    version: int

    @property
    def has_runtime(self) -> bool:
        """Whether the release comes with LLVM's libomptarget. Those from conda-forge have only libomp."""
        return self.version not in CONDA_RELEASES

    @property
    def lib(self) -> Path:
        """The folder of LLVM's own libomp, and libomptarget if any, for this release."""
        root = Path("/") if self.version in FLANG_RELEASES else CACHE / str(self.version)
        return root / (f"usr/lib/llvm-{self.version}/lib" if self.has_runtime else "lib")

    @property
    def search_path(self) -> str:
        """A PATH on which the compiler finds its own tools."""
        own = f"/usr/lib/llvm-{self.version}/bin" if self.has_runtime else f"{self.lib.parent}/bin"
        return f"{own}:/usr/lib/llvm-{SYSTEM_RELEASE}/bin:{os.environ['PATH']}"

    @functools.cached_property
    def include(self) -> Path:
        """The folder of omp.h."""
        return next(self.lib.glob("clang/*/include/omp.h")).parent

    def install(self, *, fortran: bool = True) -> "Toolchain":
        v = self.version
        if IN_UNSTABLE:
            return self
        if v == SYSTEM_RELEASE:
            flang = [f"flang-{v}"] if fortran else []
            apt_install(*self._debian_packages(), *flang, f"lld-{v}", f"libomp-{v}-dev", f"liboffload-{v}-dev")
        elif self.has_runtime:
            apt_install(*self._debian_packages(), "libelf1", "libffi8")
            # The runtime packages of two releases conflict.
            apt_unpack(CACHE / str(v), f"libomp5-{v}", f"libomp-{v}-dev")
        else:
            # For the system's linker, headers and libraries. conda-forge has no clang-tools 23, so 23 also packages
            # and links its images with this release's.
            Toolchain(SYSTEM_RELEASE).install(fortran=False)
            tools = [] if v == 23 else [f"clang-tools={v}"]
            conda_install(self.lib.parent, f"clang-{v}", f"llvm-openmp={v}", *tools)
        return self

    def _debian_packages(self) -> list[str]:
        return [f"{name}-{self.version}" for name in ("clang", "clang-tools", "llvm")]

    def command(
        self, source: Path, *flags: str, targets: str | None = TRIPLE, runtime: Path | None = None
    ) -> list[str]:
        """The command that builds `source`, less `-o`. With `targets` None, the flags name the device.

        Debian's Clang links against LLVM's libomptarget, as unmodified binaries do. Flang and Clang 23's virtual calls,
        which need symbols that LLVM's lacks, and conda-forge's Clang link against the one in `runtime`.
        """
        v = self.version
        if is_fortran(source):
            command = [f"flang-{v}"]
        else:
            command = [f"clang-{v}", *([] if source.suffix == ".c" else ["--driver-mode=g++"])]
            if v not in FLANG_RELEASES:
                command.append(f"-I{self.include}")
        if not self.has_runtime:
            command += ["--no-default-config", f"--target={TRIPLE}", "--sysroot=/", "--gcc-toolchain=/usr", "-nogpulib"]
        command += ["-fopenmp", f"-fopenmp-version={52 if v >= 19 else 51}"]
        if targets:
            command.append(f"-fopenmp-targets={targets}")
        command += [str(source), *flags]
        if runtime and (is_fortran(source) or not self.has_runtime or (v == 23 and source.suffix != ".c")):
            command.append(f"-L{runtime}")
        return [*command, f"-L{self.lib}"]

    def library_path(self, runtime: Path | None) -> str:
        """An LD_LIBRARY_PATH with this release's libomp and the libomptarget in `runtime` (None: LLVM's)."""
        return f"{runtime}:{self.lib}" if runtime else str(self.lib)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", type=int, nargs="*", metavar="RELEASE", help="13 to 23")
    parser.add_argument("--apt", nargs="+", default=[], metavar="PACKAGE", help="Debian packages to install too")
    parser.add_argument("--no-fortran", action="store_true", help="leave Flang out")
    args = parser.parse_args()
    if unknown := set(args.releases) - set(RELEASES):
        parser.error(f"there is no release {min(unknown)}: choose from {RELEASES[0]} to {RELEASES[-1]}")
    if args.apt:
        apt_install(*args.apt)
    for release in args.releases:
        Toolchain(release).install(fortran=not args.no_fortran)


if __name__ == "__main__":
    main()
