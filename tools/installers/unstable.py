"""Runs a command in a tree of Debian unstable, which has Clang, Flang, libomp and LLVM's runtime of releases 21 and 23.

The first use installs the tree, which takes 3.5 GiB. It needs root or sudo; the command itself runs as the caller.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tools import ROOT
from tools.installers.packages import CACHE, SUDO, apt_install, as_root
from tools.installers.toolchain import UNSTABLE_RELEASES

TREE = CACHE / "unstable"
# Within the tree. ROCr is unpacked here, so that only the tests that ask for it find it.
ROCR = Path("/opt/rocr")
# Arguments: the tree, USER:GROUP, the folders to share, `--` and the command. The mounts end with the namespace.
ENTER = """tree=$1 user=$2; shift 2
while [ "$1" != -- ]; do mkdir -p "$tree$1"; mount --rbind "$1" "$tree$1"; shift; done; shift
exec chroot --userspec="$user" "$tree" "$@"
"""


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def is_installed(package: str) -> bool:
    return f"\nPackage: {package}\nStatus: install ok installed\n" in "\n" + (TREE / "var/lib/dpkg/status").read_text()


def install() -> None:
    installed = ["python3", "libc6-dev", "libomp5", "libze1", "spirv-tools", "libdrm-amdgpu1", "libelf1t64", "libnuma1"]
    unpacked = []  # those of two releases conflict
    for release in UNSTABLE_RELEASES:
        installed += [f"{name}-{release}" for name in ("clang", "clang-tools", "flang", "lld", "llvm")]
        unpacked += [f"libomp-{release}-dev", f"liboffload-{release}", f"liboffload-{release}-dev"]
    if (TREE / "complete").exists():
        installed, unpacked = [package for package in installed if not is_installed(package)], []
    if not installed:
        return
    print(f"Installing from Debian unstable in {TREE}: {' '.join(installed + unpacked)}", flush=True)
    if not (TREE / "etc/debian_version").exists():
        apt_install("debootstrap")
        mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
        as_root("debootstrap", "--variant=minbase", "sid", str(TREE), *mirrors[:1])
    as_root("cp", "/etc/resolv.conf", "/etc/hosts", str(TREE / "etc"))
    script = f"""printf %s "$1" >/etc/apt/apt.conf.d/as-the-machine
        apt-get update -qq
        apt-get install -qqy --no-install-recommends {" ".join(installed)}
        cd /var/tmp
        for package in {" ".join(unpacked)}; do apt-get download -qq $package; dpkg -x ${{package}}_*.deb /; done
        apt-get download -qq libhsa-runtime64-1 && dpkg -x libhsa-runtime64-1_*.deb {ROCR}
        touch /complete"""
    setting = output_of("apt-config", "dump", "Acquire::Check-Valid-Until")
    as_root("chroot", str(TREE), "sh", "-ec", script, "sh", setting)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=Path, action="append", default=[], metavar="FOLDER", help="one more to see")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="it sees the checkout, ., the toolchains and /tmp")
    options = parser.parse_args()
    install()
    if not options.command:
        return 0
    shared = ["/proc", "/dev", "/tmp", *sorted({str(path.resolve()) for path in (ROOT, Path(), CACHE, *options.share)})]
    enter = ["unshare", "--mount", "sh", "-ec", ENTER, "sh", str(TREE), f"{os.getuid()}:{os.getgid()}", *shared, "--"]
    environment = ["env", "-C", str(Path.cwd()), "PATH=/usr/bin:/usr/sbin", "IN_UNSTABLE=1", f"LLVM_RUNTIMES={CACHE}"]
    return subprocess.run([*SUDO, *enter, *environment, *options.command], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
