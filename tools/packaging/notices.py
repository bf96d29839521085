"""Gathers the licences of everything that is linked into the products: crates, and Rust's standard library."""

import argparse
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

CARGO = os.environ.get("CARGO", "cargo").split()
NOTICE = re.compile("licen[cs]e|copying|copyright|notice|authors", re.IGNORECASE)


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def linked_crates(products: list[str]) -> list[Any]:
    """Third-party crates, as `cargo metadata` describes them. Macros and build scripts leave none of their own code."""
    tree = output(
        *CARGO, "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", *(f"-p{it}" for it in products)
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc", "--print=host-tuple")
    known = json.loads(output(*CARGO, "metadata", "--locked", "--format-version=1", f"--filter-platform={host}"))
    return [it for it in known["packages"] if it["source"] and (it["name"], f"v{it['version']}") in linked]


def notices(crates: list[Any]) -> str:
    """A list of the crates, then each text once, under the files that have it."""
    listing, holders = [], defaultdict(list)
    for crate in crates:
        title = f"{crate['name']} {crate['version']}"
        listing.append(f"  {title}: {crate['license']}\n")
        folder = Path(crate["manifest_path"]).parent
        files = sorted(path for path in folder.iterdir() if NOTICE.match(path.name) and path.is_file())
        if not files:
            listing.append(f"    It comes with no licence file. Its authors: {', '.join(crate['authors'])}\n")
        for path in files:
            holders[path.read_text().strip("\n")].append(f"{title}, {path.name}\n")
    rule = "=" * 80 + "\n"
    texts = [f"\n{rule}{''.join(names)}{rule}\n{text}\n" for text, names in holders.items()]
    return "".join(["These Rust crates are linked into omptarget-rs:\n\n", *listing, *texts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the notices go")
    parser.add_argument("products", nargs="+", metavar="CRATE")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    (args.folder / "NOTICE-crates.txt").write_text(notices(linked_crates(args.products)))
    library = Path(output("rustc", "--print=sysroot"), "share/doc/rust/COPYRIGHT-library.html")
    if not library.exists():
        raise SystemExit(f"The notices of Rust's standard library are not at {library}: build with rustup's Rust.")
    shutil.copyfile(library, args.folder / "NOTICE-rust.html")


if __name__ == "__main__":
    main()
