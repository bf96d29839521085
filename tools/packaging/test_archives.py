"""Tests of the .deb and the .rpm that need neither of them installed."""

import re
import shlex
from pathlib import Path

from tools.packaging.case import InstallationCase, package, tree


class Archives(InstallationCase):
    def assert_is_whole_and_harmless(self, root: Path, libdir: str) -> None:
        self.assert_works(root / "usr", libdir)
        self.assertEqual([path.name for path in root.iterdir()], ["usr"])
        libraries = [name for name in tree(root) if ".so" in name]
        self.assertEqual([name for name in libraries if not name.startswith(f"usr/{libdir}/omptarget/")], [])
        notices = next(root.rglob("NOTICE-crates.txt"))
        for crate in ("clap", "libloading", "smallvec"):
            self.assertRegex(notices.read_text(), rf"\n{crate} [\d.]+, LICENSE")
        self.assertIn("The Rust Project", notices.with_name("NOTICE-rust.html").read_text())

    def test_the_deb(self) -> None:
        self.execute("dpkg-deb", "--extract", package(".deb"), "root")
        self.assert_is_whole_and_harmless(self.folder / "root", "lib")
        self.execute("dpkg-deb", "--control", package(".deb"), "control")
        self.assertEqual(tree(self.folder / "control"), {"control", "md5sums", "prerm"})
        fields = self.execute("dpkg-deb", "--field", package(".deb"), "Depends", "Recommends", "Provides", "Conflicts")
        self.assertRegex(fields.stdout, r"^Depends: libc6 \([^)]*\), libgcc-s1 \([^)]*\)\n$")

    def test_the_rpm(self) -> None:
        rpm = package(".rpm")
        self.execute("sh", "-c", f"mkdir root && rpm2archive -n - <{shlex.quote(str(rpm))} | tar -xC root")
        self.assert_is_whole_and_harmless(self.folder / "root", "lib64")
        self.assertNotIn(".so", self.execute("rpm", "-qp", "--provides", rpm).stdout)
        needs = self.execute("rpm", "-qp", "--requires", rpm).stdout.splitlines()
        self.assertEqual(
            [it for it in needs if not re.match(r"/bin/sh|ld-linux|lib(c|m|gcc_s)\.so|rpmlib|rtld", it)], []
        )

    def test_lintian_finds_nothing(self) -> None:
        options = ["--allow-root", "--display-info", "--pedantic", "--fail-on=error,warning,info,pedantic"]
        # That check takes bytes of machine code for words, so its findings change with every build.
        self.execute("lintian", *options, "--suppress-tags=spelling-error-in-binary", package(".deb"))

    def test_rpmlint_finds_nothing(self) -> None:
        self.assertIn(" 0 errors, 0 warnings", self.execute("rpmlint", "--strict", package(".rpm")).stdout)
