"""Runs compilers, and keeps what they build for as long as its inputs stay the same."""

import fcntl
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools import ROOT
from tools.harness.process import execute


class BuildError(Exception):
    """The compiler's output."""


def inputs(source: Path, folders: Sequence[Path], seen: set[Path]) -> Iterator[Path]:
    """The source, and the files that it includes in quotes."""
    seen.add(source)
    yield source
    for name in re.findall(r'^\s*#?\s*include\s+"(.+?)"', source.read_text(errors="replace"), re.MULTILINE):
        found = (path.resolve() for folder in (source.parent, *folders) if (path := folder / name).is_file())
        if (header := next(found, None)) and header not in seen:
            yield from inputs(header, folders, seen)


@dataclass(frozen=True)
class Compiler:
    cache: Path = ROOT / "build/test/programs"
    seconds: float = 600

    def build(self, command: Sequence[str], source: Path, name: str, search_path: str) -> Path:
        """The file `name` that `command -o` builds from `source`, with `search_path` as PATH. Raises BuildError."""
        # Kernel names hold the source's inode, and builds for two devices must agree on them.
        key = hashlib.sha256(repr((command, name, source.stat().st_ino)).encode())
        for path in inputs(source, [Path(word[2:]) for word in command if word.startswith("-I")], set()):
            key.update(path.read_bytes())
        folder = self.cache / f"{source.stem}-{key.hexdigest()[:16]}"
        folder.mkdir(parents=True, exist_ok=True)
        output = folder / name
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not output.exists():
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    env = {**os.environ, "PATH": search_path, "TMPDIR": scratch}
                    built = execute([*command, "-o", name], env, Path(scratch), self.seconds)
                    if built.status is None:
                        raise BuildError(f"the compiler did not finish in {self.seconds:g} s")
                    if built.status:
                        raise BuildError(built.stderr)
                    Path(scratch, name).rename(output)
        return output
