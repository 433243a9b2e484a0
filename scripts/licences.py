"""Checks that every crate in the binary has a permissive licence. With --notices, prints their texts too."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Package = dict[str, Any]

# IJG asks for the credit that the README and the package's copyright file give.
PERMISSIVE = {
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "IJG",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
}
# Its duty covers only its own files, which are used unchanged. The notices say where their source is.
EXCEPTIONS = {"option-ext": "MPL-2.0"}


def linked_packages() -> list[Package]:
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    command = ["cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", host]
    metadata = json.loads(subprocess.check_output(command))
    needs = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    found, waiting = set(), [metadata["resolve"]["root"]]
    while waiting:
        for dependency in needs[waiting.pop()]:
            if dependency["pkg"] not in found and any(kind["kind"] is None for kind in dependency["dep_kinds"]):
                found.add(dependency["pkg"])
                waiting.append(dependency["pkg"])
    return [package for package in metadata["packages"] if package["id"] in found]


def is_permissive(expression: str) -> bool:
    """Whether an SPDX expression can be met with permissive licences alone."""
    if group := re.search(r"\(([^()]*)\)", expression):
        return is_permissive(expression.replace(group[0], "MIT" if is_permissive(group[1]) else "other"))
    choices = re.split(r" OR |/", expression)
    return any(all(part.split(" WITH ")[0].strip() in PERMISSIVE for part in it.split(" AND ")) for it in choices)


def notices(package: Package) -> Iterator[str]:
    yield f"{'=' * 80}\n{package['name']} {package['version']}: {package['license']}\n{package['repository'] or ''}"
    for path in sorted(Path(package["manifest_path"]).parent.iterdir()):
        if path.is_file() and re.match("licen[cs]e|copying|copyright|notice", path.name, re.I):
            yield path.read_text(errors="replace")


def main() -> None:
    packages = linked_packages()
    refused = [
        f"{it['name']}: {it['license']}"
        for it in packages
        if not it["license"] or not (is_permissive(it["license"]) or EXCEPTIONS.get(it["name"]) == it["license"])
    ]
    if refused:
        sys.exit("these crates' licences are not known to be permissive:\n" + "\n".join(refused))
    if sys.argv[1:] == ["--notices"]:
        sys.stdout.buffer.write("\n\n".join(text for package in packages for text in notices(package)).encode())
    else:
        print(f"the licences of {len(packages)} crates are in order")


if __name__ == "__main__":
    main()
