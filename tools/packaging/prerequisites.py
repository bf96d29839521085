"""Installs what the tests of installations and packages need."""

from tools.installers.packages import CACHE, apt_install, apt_unpack

MODULES = CACHE / "environment-modules"

if __name__ == "__main__":
    apt_install("cmake", "lintian", "pkgconf", "rpm", "rpmlint", "tcl")
    # To install it, apt would remove Lmod.
    apt_unpack(MODULES, "environment-modules")
