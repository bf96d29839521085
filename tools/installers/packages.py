"""Installs packages from Debian and conda-forge, and says what it installs."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("LLVM_RUNTIMES", Path.home() / ".cache/llvm-runtimes"))
SUDO = ["sudo"] if os.geteuid() else []


def as_root(*command: str) -> None:
    subprocess.run([*SUDO, "env", "DEBIAN_FRONTEND=noninteractive", *command], check=True, stdout=subprocess.DEVNULL)


@functools.cache
def apt_update() -> None:
    as_root("apt-get", "update", "-qq")


def apt_install(*packages: str) -> None:
    """Installs those of the Debian packages that are missing."""
    if not shutil.which("dpkg-query"):
        raise SystemExit(f"Only Debian's packages can be installed from here. Needed: {' '.join(packages)}")
    query = ["dpkg-query", "-W", "-f=${Package} ${db:Status-Status}\n", *packages]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    if missing := [package for package in packages if f"{package} installed" not in listed]:
        print(f"Installing with apt-get: {' '.join(missing)}", flush=True)
        apt_update()
        as_root("apt-get", "install", "-qqy", "--no-install-recommends", *missing)


def apt_unpack(folder: Path, *packages: str) -> None:
    """Unpacks Debian packages in a folder of their own, once, without installing them."""
    if folder.exists():
        return
    print(f"Unpacking in {folder}: {' '.join(packages)}", flush=True)
    apt_update()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        subprocess.run(["apt-get", "download", "-qq", *packages], cwd=scratch, check=True)
        for deb in list(Path(scratch).iterdir()):
            subprocess.run(["dpkg", "-x", deb, Path(scratch, "root")], check=True)
        Path(scratch, "root").rename(folder)


def conda_install(prefix: Path, *packages: str) -> None:
    """Installs conda-forge packages in a folder of their own, once."""
    if (prefix / "complete").exists():
        return
    if not shutil.which("micromamba"):
        raise SystemExit(f"Install micromamba first: {' '.join(packages)} must come from conda-forge.")
    print(f"Installing from conda-forge in {prefix}: {' '.join(packages)}", flush=True)
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages], check=True)
    (prefix / "complete").touch()
