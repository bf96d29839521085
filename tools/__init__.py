"""The project's scripts. Run one from the root of the checkout, as in `python3 -m tools.suites.checker`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
