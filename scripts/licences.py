#!/usr/bin/env python3
"""Prints the licence texts of every crate in the released binary, each distinct text once."""

import json
import re
import subprocess
from pathlib import Path

RELEASED = ["--locked", "--features", "troth/cluster"]
NOTICE = re.compile(
    r"(licen[cs]e|copying|copyright|notice|unlicense)(?!.*\.(rs|py|json|h|c)$)",
    re.IGNORECASE,
)


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def notices(folder: Path) -> list[str]:
    """Those of the libraries that a crate bundles come too."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    named = (
        path
        for path in files
        if NOTICE.match(path.name) or NOTICE.match(path.parent.name)
    )
    return [path.read_text(errors="replace").strip() for path in named]


def main() -> None:
    host = output("rustc", "--print", "host-tuple").strip()
    tree = output(
        "cargo", "tree", *RELEASED, "-p", "troth", "-e", "normal", "--prefix", "none"
    )
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = output(
        "cargo", "metadata", *RELEASED, "--format-version=1", "--filter-platform", host
    )
    holders: dict[str, list[str]] = {}
    for package in json.loads(metadata)["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked or package["source"] is None:
            continue
        authors = ", ".join(package["authors"]) or "its authors"
        absent = (
            f"Copyright {authors}. It ships no text of its licence, {package['license']}, "
            f"whose standard terms are given elsewhere in this file. See {package['repository']}."
        )
        for text in dict.fromkeys(
            notices(Path(package["manifest_path"]).parent) or [absent]
        ):
            holders.setdefault(text, []).append(f"{name} ({package['license']})")
    for text, names in holders.items():
        print("=" * 80, *names, "-" * 80, text, "", sep="\n")


if __name__ == "__main__":
    main()
