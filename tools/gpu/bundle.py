"""Builds a folder that runs the tests and the benchmark on a machine with only a GPU and its driver."""

import argparse
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import ROOT
from tools.gpu.borrowed import REFERENCE
from tools.gpu.vendors import SOURCES, Amd, Nvidia, Vendor
from tools.harness import programs, runner
from tools.harness.programs import ANY_LINES, Case, Program
from tools.harness.runner import Build
from tools.installers.packages import CACHE
from tools.installers.toolchain import SYSTEM_RELEASE, Toolchain

LIMIT_BYTES = 60 << 20
PEER = Toolchain(SYSTEM_RELEASE)
# It offloads from ELF destructors, when the driver may be gone. The report says what happened, without counting it.
AFTER_MAIN = runner.TESTS / "lifecycle/start_and_exit.cpp"
# Several times as quick as xz's default, for a tenth more bytes. In blocks, all cores pack and unpack.
COMPRESSOR = "xz --threads=0 --x86 --lzma2=preset=2"
# The driver needs the last three, which must be of the same C library as the rest.
C_LIBRARY = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, cwd=ROOT).stdout.strip()


def dependencies(file: Path) -> dict[str, Path]:
    """The libraries that the loader would load with the file, by the names that it asks for."""
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/\S+)", output_of("ldd", file))}


def copy_into(folder: Path, files: dict[str, Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        shutil.copy(file, folder / name)


def pack(folder: Path, archive: Path) -> None:
    members = sorted(entry.name for entry in folder.iterdir())
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        partial = Path(scratch, archive.name)
        output_of("tar", "-c", "-I", COMPRESSOR, "-f", partial, "--owner=0", "--group=0", "-C", folder, *members)
        partial.rename(archive)


def add_system(folder: Path) -> None:
    """A decompressor, and a C library for machines whose own is older than the programs need."""
    xz = Path(shutil.which("xz") or "/usr/bin/xz")
    libraries = dependencies(xz)
    home = libraries["libc.so.6"].parent
    copy_into(folder, {"xz": xz, "ld.so": home / "ld-linux-x86-64.so.2", **libraries})
    copy_into(folder, {name: home / name for name in C_LIBRARY})
    (folder / "version").write_text(output_of("getconf", "GNU_LIBC_VERSION"))


def add_runtime(folder: Path, runtime: Path, plugin: str) -> None:
    copy_into(folder, {name: runtime / name for name in ("libomptarget.so", f"libomptarget.rtl.{plugin}.so")})
    output_of("strip", *folder.iterdir())
    (folder / "names").write_text("".join(f"{link.name}\n" for link in sorted(runtime.glob("libomptarget.so.*"))))


def peer_archive() -> Path:
    """LLVM's runtime, and in `common` the libraries that ours needs too. It is compressed once a machine."""
    library = (PEER.lib / "libomptarget.so").resolve()
    files = {library.name: library} | {n: p for n, p in dependencies(library).items() if n not in C_LIBRARY}
    key = hashlib.sha256(repr([(file, file.stat().st_mtime) for file in files.values()]).encode()).hexdigest()
    archive = CACHE / f"gpu-bundle-{key[:16]}.tar.xz"
    if not archive.exists():
        print("Compressing LLVM's runtime, once", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            common = {name: files.pop(name) for name in ("libomp.so.5", "libstdc++.so.6", "libgcc_s.so.1")}
            copy_into(Path(scratch, "common"), common)
            copy_into(Path(scratch, "llvm-22"), files)
            # Else LLVM's runtime may load a second libomp.
            Path(scratch, "common/libomp.so").symlink_to("libomp.so.5")
            pack(Path(scratch), archive)
    return archive


def add_benchmark(folder: Path, vendor: Vendor) -> None:
    # The stand-in takes the first proxy that fits, and only the peer's loads on both runtimes.
    for toolchain in PEER, REFERENCE:
        built = vendor.platform.compile(toolchain, ROOT / "bench/overhead.c", "overhead", ["-O2", "-pthread"])
        shutil.copy(built, folder / f"overhead-{toolchain.version}")
    vendor.add_baseline(folder)


def suits_hardware(vendor: Vendor, program: Program, case: Case) -> bool:
    """It needs nothing of the stand-in, nor of this machine."""
    steers_stand_in = any(name.startswith(vendor.prefix) for name in case.env)
    return (
        vendor.platform.applies(program, case)
        and REFERENCE.version in case.releases
        and (program.source.parent == vendor.tests[0] or not steers_stand_in)
        and not case.command
        and not any("{" in value for value in case.env.values())
    )


def shell_lines(vendor: Vendor, build: Build, cases: Iterable[Case], home: str) -> Iterator[str]:
    """Calls of run.sh's `test_case`."""
    for case in cases:
        env = {"OMP_WAIT_POLICY": "passive", "TEST_LIBRARY": f"./{home}/library.so"} | case.env
        env |= vendor.unified_memory if "unified" in case.needs else {}
        title = " ".join(filter(None, [str(build.program.source.relative_to(ROOT)), case.name, case.label]))
        arrays = {
            "settings": [f"{name}={value}" for name, value in env.items()],
            "words": [f"./{home}/{build.executable.name}", *case.name.split()],
            "patterns": [pattern for pattern in case.stdout + case.stderr if pattern != ANY_LINES],
        }
        status = case.status if case.status >= 0 else 128 - case.status
        needs = sorted(case.needs) + ["lasting-driver"] * (build.program.source == AFTER_MAIN)
        yield f"title={shlex.quote(title)} needs={shlex.quote(' '.join(needs))} status={status}"
        yield " ".join(f"{name}=({shlex.join(words)})" for name, words in arrays.items())
        yield "test_case"


def add_tests(folder: Path, vendor: Vendor) -> None:
    def add(program: Program) -> list[str]:
        cases = [case for case in program.cases if suits_hardware(vendor, program, case)]
        if not cases:
            return []
        build = next(runner.builds(vendor.platform, program, REFERENCE, [REFERENCE.version]))
        home = f"tests/{program.source.relative_to(ROOT).with_suffix('')}"
        copy_into(folder / home, {file.name: file for file in (build.executable, build.library) if file})
        return list(shell_lines(vendor, build, cases, home))

    # Those that say most about the plugin come first, in case time runs out.
    found = programs.find([*vendor.tests, ROOT / "plugins/gpu/test-c/images", runner.TESTS])
    with ThreadPoolExecutor(2) as pool:
        (folder / "cases.sh").write_text("".join(f"{line}\n" for lines in pool.map(add, found) for line in lines))


def build_bundle(bundle: Path, vendor: Vendor) -> None:
    shutil.rmtree(bundle, ignore_errors=True)
    copy_into(bundle, {"run.sh": SOURCES / "run.sh", "LICENSE": ROOT / "LICENSE"})
    described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, check=False)
    (bundle / "version").write_bytes(described.stdout or b"unknown\n")
    (bundle / "architecture").write_text(vendor.architecture)
    add_system(bundle / "system")
    add_runtime(bundle / "lib", vendor.platform.runtime, vendor.plugin)
    with tempfile.TemporaryDirectory() as scratch:
        add_benchmark(Path(scratch), vendor)
        add_tests(Path(scratch), vendor)
        pack(Path(scratch), bundle / "programs.tar.xz")
    shutil.copy(peer_archive(), bundle / "llvm-22.tar.xz")
    size = sum(file.stat().st_size for file in bundle.rglob("*"))
    if size > LIMIT_BYTES:
        raise SystemExit(f"{bundle} has {size >> 20} MiB, and the limit is {LIMIT_BYTES >> 20}")
    print(f"{bundle} has {size / (1 << 20):.1f} MiB. Copy it to the GPU's machine and run: bash {bundle.name}/run.sh")


def try_over_stand_in(bundle: Path, vendor: Vendor) -> int:
    env = os.environ | vendor.stand_in()
    report = bundle.parent / f"test/{vendor.plugin}/report.md"
    command = ["bash", str(bundle / "run.sh"), "--quick", "--jobs", "2", str(report)]
    return subprocess.run(command, env=env, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", type=Path, help="the folder of libomptarget.so; the bundle goes beside it")
    parser.add_argument("--try", dest="trial", action="store_true", help="then run it over the stand-in driver")
    parser.add_argument("--gpu", default="sm_90", help="sm_90, or an AMD processor such as gfx90a or gfx942")
    options = parser.parse_args()
    runtime, gpu = options.runtime.resolve(), options.gpu.strip().lower()
    if gpu != "sm_90" and not (REFERENCE.lib / f"libomptarget-amdgpu-{gpu}.bc").exists():
        parser.error(f"{gpu} is neither sm_90 nor an AMD processor for which LLVM {REFERENCE.version} has a runtime")
    vendor = Nvidia(runtime) if gpu == "sm_90" else Amd(runtime, gpu)
    bundle = runtime.parent / "gpu-bundle"
    build_bundle(bundle, vendor)
    return try_over_stand_in(bundle, vendor) if options.trial else 0


if __name__ == "__main__":
    sys.exit(main())
