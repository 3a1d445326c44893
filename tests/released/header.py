"""Holds a C header to an earlier one: abidiff compares the types, and a program the constants."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import constants


def witness(header: Path) -> str:
    """A program that uses every name in the header, and prints the constants."""
    text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", header.read_text())
    functions = set(re.findall(r"\b(qedr_\w+)\(", text))
    types = set(re.findall(r"\b(qedr_\w+);", text))
    values = set(re.findall(r"(?:#define |^ +)(QEDR_\w+) ", text, re.MULTILINE))
    lines = [f"#include <{header.name}>", "#include <stdio.h>"]
    lines += [f"__typeof__({name}) *the_{name} = 0;" for name in sorted(functions | types)]
    lines += [
        "int main(void) {",
        *(f'printf("{name} = %lld\\n", (long long)({name}));' for name in sorted(values)),
        "}\n",
    ]
    return "\n".join(lines)


def broken(old: Path, new: Path, work: Path) -> tuple[int, list[str]]:
    """Counts the old header's names, and describes what the new one does to them."""
    source, outputs = work / "witness.c", []
    source.write_text(witness(old))
    count = len(re.findall("__typeof__|printf", source.read_text()))
    for header, binary in ((old, work / "before"), (new, work / "now")):
        command = ["cc", "-std=c11", "-g", "-rdynamic", "-I", header.parent, source, "-o", binary]
        built = subprocess.run(command, capture_output=True, text=True, check=False)
        if built.returncode:
            return count, re.findall(r"error: (.*)", built.stderr) or [built.stderr]
        outputs.append(subprocess.check_output([binary], text=True))
    # To abidiff, a renamed member or a changed `const` is harmless. To a program's source it is not.
    command = ["abidiff", "--harmless", "--no-show-locs", "--no-default-suppression", work / "before", work / "now"]
    compared = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return count, constants.changed(*outputs) + [compared.stdout.strip() or "abidiff failed"] * bool(
        compared.returncode
    )
