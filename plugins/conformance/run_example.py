#!/usr/bin/env python3
"""Runs test programs on a runtime whose folder holds no plugin but the example in C."""

import sys

import run_tests
from toolchain import SYSTEM_RELEASE


class Example(run_tests.Platform):
    name = "example"
    features = frozenset({"large", "mistake"})
    releases = (SYSTEM_RELEASE,)


if __name__ == "__main__":
    sys.exit(run_tests.main(lambda runtime: [Example(runtime)], __doc__))
