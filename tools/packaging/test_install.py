"""Tests of `make install` and `make uninstall`, and of what a user builds against an installation."""

import os
import re

from tools.harness.case import RELEASES, build
from tools.installers.toolchain import Toolchain
from tools.packaging.case import InstallationCase, tree


class Installed(InstallationCase):
    def setUp(self) -> None:
        super().setUp()
        self.make("install", f"PREFIX={self.folder}/first")
        self.prefix = (self.folder / "first").rename(self.folder / "moved tools")
        self.runtime = self.prefix / "lib/omptarget"

    def test_the_command(self) -> None:
        self.assert_works(self.prefix, "lib")

    def test_pkg_config(self) -> None:
        self.assert_pkg_config_works(self.runtime, PKG_CONFIG_PATH=f"{self.prefix}/lib/pkgconfig")

    def test_cmake(self) -> None:
        self.assert_cmake_works(self.runtime, CMAKE_PREFIX_PATH=str(self.prefix))

    def test_the_module(self) -> None:
        self.assert_module_works(self.runtime, self.prefix / "share/modulefiles")

    def test_each_subcommand_has_a_man_page_and_completions(self) -> None:
        usage = self.execute(self.prefix / "bin/omptarget", "-h").stdout
        subcommands = set(re.findall(r"^  ([a-z][\w-]*) ", usage, re.MULTILINE)) - {"help"}
        self.assertIn("run", subcommands)
        pages = {"omptarget.1", *(f"omptarget-{name}.1" for name in subcommands)}
        self.assertEqual(tree(self.prefix / "share/man/man1"), pages)
        for pattern in ("bash-completion/*/omptarget", "zsh/*/_omptarget", "fish/*/omptarget.fish"):
            script = next((self.prefix / "share").glob(pattern)).read_text()
            self.assertEqual([name for name in subcommands if name not in script], [])

    def test_the_folder_for_ldconfig_serves_every_soname(self) -> None:
        # With the prefix as its root, ldconfig writes nothing elsewhere.
        self.execute("ldconfig", "-r", self.prefix, "-C", "/cache", "-f", "/none", "/lib/omptarget/system")
        listing = self.execute("ldconfig", "-p", "-C", self.prefix / "cache").stdout
        sonames = set(re.findall(r"^\t(\S+) .* => /lib/omptarget/system/\1$", listing, re.MULTILINE))
        self.assertEqual(sonames, {path.name for path in self.runtime.glob("libomptarget.so*")})
        for release in RELEASES:
            path = Toolchain(release).library_path(self.runtime / "system")
            self.assert_ran_on(self.runtime, self.execute(build("loaded.c", release=release), LD_LIBRARY_PATH=path))


class Make(InstallationCase):
    def test_uninstall_removes_what_was_installed_and_no_more(self) -> None:
        places = [f"DESTDIR={self.folder}/a 'stage' & \"more\"", "PREFIX=/opt/[my] tools\\/"]
        prefix = self.folder / "a 'stage' & \"more\"/opt/[my] tools\\"
        (prefix / "share/man").mkdir(parents=True)
        (prefix / "bin").mkdir()
        (prefix / "bin/other").touch()
        before = tree(self.folder)
        self.make("install", *places, "LIBDIR=lib64")
        self.execute(prefix / "bin/omptarget", "run", build("loaded.c"))
        (prefix / "lib64/omptarget/libomptarget.rtl.mine.so").touch()
        self.make("uninstall", *places)
        self.assertEqual(tree(prefix / "lib64"), {"omptarget", "omptarget/libomptarget.rtl.mine.so"})
        self.assertEqual({name for name in tree(self.folder) if "lib64" not in name}, before)
        self.assertIn("has put nothing in", self.make("uninstall", *places, status=2).stderr)

    def test_installing_again_drops_the_files_that_are_no_longer_used(self) -> None:
        prefix = self.folder / "tools"
        self.make("install", "PREFIX=~/tools", "LIBDIR=lib64")
        self.make("install", "PREFIX=~/tools")
        self.assertEqual(sorted(path.name for path in prefix.iterdir()), ["bin", "include", "lib", "share"])
        self.make("uninstall", f"prefix={prefix}")
        self.assertEqual(tree(self.folder), set())

    def test_under_sudo_it_builds_nothing_and_everyone_can_read_the_files(self) -> None:
        self.addCleanup(os.umask, os.umask(0o077))
        self.make("install", "PREFIX=~/tools", "CARGO=false", SUDO_USER="someone")
        modes = {path.stat().st_mode & 0o777 for path in self.folder.rglob("*")}
        self.assertEqual(modes, {0o644, 0o755})
        self.assertIn("Error", self.make("install", "PREFIX=~/tools", "CARGO=false", status=2).stderr)

    def test_what_cannot_work_is_refused_before_anything_is_written(self) -> None:
        for setting, cause in [
            ("PREFIX=", "PREFIX is empty"),
            ("PREFIX=/a:b", "the loader cannot use"),
            ("LIBDIR=/usr/lib", "must be lib or lib64"),
            (f"BUILD={self.folder}/unbuilt", "run make first"),
            ("DESTDIR=/dev/null", "cannot install in /dev/null/usr/local"),
        ]:
            self.assertIn(cause, self.make("install", f"DESTDIR={self.folder}", setting, status=2).stderr)
            self.assertEqual(tree(self.folder), set())
