#!/usr/bin/env python3
"""Runs a module under the name of a link to this file. Unlike `python3 -m`, the links work from any folder."""

import runpy
import sys
from pathlib import Path

MODULES = {
    "bench.py": "tools.benchmarks.run",
    "memcheck.py": "tools.suites.memcheck.run",
    "run_mock_tests.py": "tools.suites.mock",
    "run_suite.py": "tools.suites.external",
    "run_tests.py": "tools.harness.runner",
    "soak.py": "tools.suites.soak.run",
}

if __name__ == "__main__":
    script = Path(__file__)
    if script.name not in MODULES:
        sys.exit(f"Run one of the links to this file: {' '.join(MODULES)}")
    sys.path[0] = str(script.resolve().parent.parent)
    runpy.run_module(MODULES[script.name], run_name="__main__")
