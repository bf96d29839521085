"""Cross-builds the runtime for Arm and POWER hosts, and installs the tools that this takes."""

import argparse
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools import ROOT
from tools.installers.packages import CACHE, apt_install, conda_install
from tools.installers.toolchain import SYSTEM_RELEASE

# Rust's standard library is built from source, since conda-forge has none for big-endian POWER.
RUST = CACHE / "cross/rust"
RUST_VERSION = "1.95.0"
# The libomp that Debian's Clang 22 runs on.
LIBOMP_RELEASE = 19


@dataclass(frozen=True)
class Host:
    name: str  # as in `uname -m`
    processor: str  # as in a triple
    debian: str  # as in dpkg's architectures
    has_libraries: bool  # whether Debian has libomp and Flang's runtime for it

    @property
    def triple(self) -> str:
        return f"{self.processor}-unknown-linux-gnu"

    @property
    def cc(self) -> str:
        return f"{self.processor}-linux-gnu-gcc"

    @property
    def emulator(self) -> list[str]:
        return [f"qemu-{self.name}", "-L", f"/usr/{self.processor}-linux-gnu"]

    @property
    def libraries(self) -> Path:
        """The folder of libomp and Flang's runtime, which also serves Flang as its resource folder."""
        return CACHE / "cross" / self.name

    def install(self) -> None:
        compiler = "g++" if self.has_libraries else "gcc"
        apt_install("qemu-user", f"{compiler}-{self.processor}-linux-gnu", f"libc6-dev-{self.debian}-cross")
        conda_install(RUST, f"rust={RUST_VERSION}", f"rust-src={RUST_VERSION}")
        if self.libraries.exists():
            return
        with tempfile.TemporaryDirectory(dir=self.libraries.parent) as scratch:
            found = Path(scratch, "found")
            found.mkdir()
            if self.has_libraries:
                self._unpack(Path(scratch), found)
            else:
                # Clang always links libomp, even where the program uses none of it.
                subprocess.run([self.cc, "-shared", "-xc", os.devnull, "-o", found / "libomp.so"], check=True)
            found.rename(self.libraries)

    def _unpack(self, scratch: Path, found: Path) -> None:
        """With package lists of its own, so that the system gets no foreign architecture."""
        packages = [f"libomp5-{LIBOMP_RELEASE}", *(f"lib{name}-{SYSTEM_RELEASE}-dev" for name in ("flang", "clang-rt"))]
        print(f"Unpacking in {self.libraries}: {' '.join(packages)}", flush=True)
        (scratch / "lists/partial").mkdir(parents=True)
        settings = {
            "APT::Architecture": self.debian,
            "APT::Architectures": self.debian,
            "APT::Sandbox::User": "root",
            "Dir::Cache": scratch,
            "Dir::State::lists": scratch / "lists",
            "Dir::State::status": os.devnull,
        }
        apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", *packages], cwd=scratch, check=True)
        for deb in list(scratch.glob("*.deb")):
            subprocess.run(["dpkg", "-x", deb, scratch / "root"], check=True)
        for name in ("libomp.so.5", "libflang_rt.runtime.a"):
            next((scratch / "root").rglob(name)).resolve().rename(found / name)
        builtins = found / "lib" / self.triple / "libclang_rt.builtins.a"
        builtins.parent.mkdir(parents=True)
        next((scratch / "root").rglob(f"libclang_rt.builtins-{self.processor}.a")).resolve().rename(builtins)
        (found / "libomp.so").symlink_to("libomp.so.5")

    def build(self, build: Path) -> None:
        """Leaves the core and the CPU plugin in BUILD/cross/NAME/lib."""
        env = os.environ | {
            "PATH": f"{RUST}/bin:{os.environ['PATH']}",
            "RUSTC_BOOTSTRAP": "1",
            "CARGO_UNSTABLE_BUILD_STD": "std,panic_abort",
            f"CARGO_TARGET_{self.triple.upper().replace('-', '_')}_LINKER": self.cc,
        }
        folder = build / "cross" / self.name
        settings = {
            "TARGET": self.triple,
            "CC": self.cc,
            "BUILD": folder,
            "CARGO_TARGET_DIR": build / "cross/target",
            "CARGO_PACKAGES": "omptarget omptarget-host",
        }
        products = [folder / "lib" / name for name in ("libomptarget.so", f"libomptarget.rtl.{self.name}.so")]
        make = ["make", "-C", ROOT, *(f"{name}={value}" for name, value in settings.items()), *products]
        subprocess.run(list(map(str, make)), env=env, check=True)


HOSTS = {
    host.name: host
    for host in (
        Host("aarch64", "aarch64", "arm64", has_libraries=True),
        Host("ppc64le", "powerpc64le", "ppc64el", has_libraries=True),
        Host("ppc64", "powerpc64", "ppc64", has_libraries=False),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs="+", choices=HOSTS)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the Makefile's BUILD")
    options = parser.parse_args()
    for name in options.hosts:
        HOSTS[name].install()
        HOSTS[name].build(options.build.resolve())


if __name__ == "__main__":
    main()
