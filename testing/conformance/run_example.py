"""Runs test programs on a runtime whose folder holds no plugin but the example in C."""

import sys

from tools.harness import runner
from tools.installers.toolchain import SYSTEM_RELEASE


class Example(runner.Platform):
    name = "example"
    features = frozenset({"large", "mistake"})
    releases = (SYSTEM_RELEASE,)


if __name__ == "__main__":
    sys.exit(runner.main(lambda runtime: [Example(runtime)], __doc__))
