"""Tests of the installed packages and `omptarget system`. They need root, and change nothing outside this process."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

from tools.harness.case import LLVM, RELEASES, build
from tools.harness.process import Outcome
from tools.installers.toolchain import Toolchain
from tools.packaging.case import BUILD, InstallationCase, package

CLONE_NEWNS = 0x20000
CHANGED_FOLDERS = ("etc", "usr", "var")
SETTING = Path("/etc/ld.so.conf.d/00-omptarget.conf")
PACKAGED = Path("/usr/lib/omptarget")
# Those whose programs ask for the soname of their own release.
TOOLCHAINS = [toolchain for toolchain in map(Toolchain, RELEASES) if toolchain.has_runtime]
IMPLICIT_RUNPATH = (14, 15, 16)
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


def setUpModule() -> None:
    """From here on, what this process and its children write in the system's folders goes to memory."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise OSError(f"cannot make a mount namespace, which takes root: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    layers = BUILD / "test/overlay"
    layers.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", layers], check=True)
    for name in CHANGED_FOLDERS:
        for layer in ("upper", "work"):
            (layers / name / layer).mkdir(parents=True)
        options = f"lowerdir=/{name},upperdir=upper,workdir=work"
        subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, f"/{name}"], cwd=layers / name, check=True)
    # Each installation would index every man page.
    Path("/var/lib/man-db/auto-update").unlink(missing_ok=True)
    # As if each release's runtime were installed.
    SETTING.with_name("zz-llvm.conf").write_text("".join(f"{it.lib}\n" for it in reversed(TOOLCHAINS)))
    subprocess.run(["/sbin/ldconfig"], check=True)


def program(toolchain: Toolchain = LLVM) -> Path:
    flags = ["-fno-openmp-implicit-rpath"] if toolchain.version in IMPLICIT_RUNPATH else []
    return build("loaded.c", *flags, release=toolchain.version)


class System(InstallationCase):
    def setUp(self) -> None:
        super().setUp()
        self.cache_before = self.cache()
        self.execute("dpkg", "--install", package(".deb"))
        self.addCleanup(self.execute, "dpkg", "--purge", "omptarget-rs")

    def cache(self) -> str:
        return self.execute("ldconfig", "-p").stdout

    def system(self, action: str, status: int = 0) -> Outcome:
        return self.execute("omptarget", "system", action, status=status)

    def assert_is_on(self, runtime: Path) -> None:
        for toolchain in TOOLCHAINS:
            self.assert_ran_on(runtime, self.execute(program(toolchain)))

    def assert_is_off(self) -> None:
        self.assertEqual((SETTING.exists(), self.cache()), (False, self.cache_before))
        self.assert_ran_on_llvms(self.execute(program()))

    def test_installing_changes_nothing(self) -> None:
        self.execute("ldconfig")
        self.assert_is_off()
        self.assertRegex(self.system("status", status=1).stdout, "^off")

    def test_everything_is_found_with_no_setting(self) -> None:
        self.assert_works(Path("/usr"), "lib")
        self.assert_pkg_config_works(PACKAGED)
        self.assert_cmake_works(PACKAGED)
        self.assert_module_works(PACKAGED, Path("/usr/share/modules/modulefiles"))

    def test_on_and_off(self) -> None:
        for action in ("on", "ON", "status"):
            self.assertRegex(self.system(action).stdout, f"^on: .*{PACKAGED}")
            self.assert_is_on(PACKAGED)
        for _ in range(2):
            self.system("off")
            self.assert_is_off()

    def test_a_programs_own_path_wins(self) -> None:
        self.system("on")
        self.assert_ran_on_llvms(self.execute(program(), LD_LIBRARY_PATH=str(LLVM.lib)))
        for tags in ("disable", "enable"):
            self.assert_ran_on_llvms(self.execute(build("loaded.c", f"-Wl,--{tags}-new-dtags,-rpath,{LLVM.lib}")))
        self.assert_ran_on(PACKAGED, self.execute(build("loaded.c", "-Wl,-rpath,/opt/other")))

    def test_a_set_user_id_program_is_reached_and_takes_no_settings(self) -> None:
        self.system("on")
        copy = Path(shutil.copy(program(), "/usr/local/bin"))
        self.addCleanup(copy.unlink)
        for mode, obeys in [(0o755, True), (0o4755, False)]:
            copy.chmod(mode)
            outcome = self.execute(*AS_NOBODY, copy, LIBOMPTARGET_DEBUG="1")
            self.assert_ran_on(PACKAGED, outcome)
            self.assertEqual("omptarget debug:" in outcome.stderr, obeys)

    def test_an_upgrade_keeps_it_on_and_removal_switches_it_off(self) -> None:
        self.system("on")
        self.execute("dpkg", "--install", package(".deb"))
        self.assert_is_on(PACKAGED)
        self.execute("dpkg", "--remove", "omptarget-rs")
        self.assert_is_off()
        self.assertFalse(PACKAGED.exists())

    def test_the_rpm_does_the_same(self) -> None:
        self.execute("dpkg", "--remove", "omptarget-rs")
        # rpm's database does not know the C library that dpkg has installed.
        rpm = ["rpm", "--force-debian", "--nodeps"]
        self.execute(*rpm, "--install", package(".rpm"))
        self.assert_is_off()
        self.system("on")
        self.execute(*rpm, "--reinstall", package(".rpm"))
        self.assert_is_on(Path("/usr/lib64/omptarget"))
        self.execute(*rpm, "--erase", "omptarget-rs")
        self.assert_is_off()

    def test_only_the_installation_that_is_on_switches_off(self) -> None:
        prefix = self.folder / "my tools"
        self.make("install", f"PREFIX={prefix}")
        self.execute(prefix / "bin/omptarget", "system", "on")
        self.assertIn("another installation", self.system("status", status=1).stdout)
        self.execute("dpkg", "--remove", "omptarget-rs")
        self.assert_is_on(prefix / "lib/omptarget")
        self.make("uninstall", f"PREFIX={prefix}")
        self.assert_is_off()

    def test_programs_fall_back_if_the_files_are_deleted(self) -> None:
        self.make("install", "PREFIX=~/tools")
        self.execute("tools/bin/omptarget", "system", "on")
        shutil.rmtree(self.folder / "tools")
        self.assert_ran_on_llvms(self.execute(program()))
        self.system("off")
        self.assert_is_off()

    def test_a_failure_changes_nothing(self) -> None:
        self.assertIn("takes root", self.execute(*AS_NOBODY, "omptarget", "system", "on", status=125).stderr)
        self.make("install", "PREFIX=~/build#2")
        self.assertIn("ldconfig needs", self.execute("build#2/bin/omptarget", "system", "on", status=125).stderr)
        # ldconfig writes its cache under this name first.
        obstacle = Path("/etc/ld.so.cache~")
        obstacle.mkdir()
        self.assertIn("ldconfig has failed", self.system("on", status=125).stderr)
        obstacle.rmdir()
        self.assert_is_off()
