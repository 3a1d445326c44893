"""Fails if anything that was public at a released commit is gone or changed, or its examples do not build.

The released crates are those that the commit lists in api/.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import constants
import header
import promises
from crates import RUSTDOC_ENVIRONMENT, Crates, Json

ROOT = Path(__file__).resolve().parents[2]
HEADER = "qedr-os-bare/c/qedr_bare.h"
C_EXAMPLE = "tests/bare/c/example.c"
CARGO = os.environ.get("CARGO", "cargo")

Packages = dict[str, Json]
Run = subprocess.CompletedProcess[str]


def packages_of(root: Path) -> Packages:
    metadata = subprocess.check_output([CARGO, "metadata", "--no-deps", "--format-version=1"], cwd=root)
    return {package["name"]: package for package in json.loads(metadata)["packages"]}


def with_dependencies(packages: Packages, names: list[str]) -> set[str]:
    """A definition may have moved to any crate that a released one depends on."""
    found = set(names)
    for name in names:
        needed = [one["name"] for one in packages[name]["dependencies"] if "path" in one and not one["kind"]]
        found |= with_dependencies(packages, needed)
    return found


class User:
    """A package that depends on one commit's crates. Every commit is built through it, so they share the rest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "src").mkdir(parents=True, exist_ok=True)
        (folder / "src/main.rs").touch()

    def depend_on(self, packages: Packages, features: dict[str, list[str]], more: str = "") -> None:
        lines = [
            '[package]\nname = "user"\nedition = "2024"\n[workspace]\n[profile.dev]\ndebug = false\n[dependencies]'
        ]
        for name, chosen in features.items():
            folder = Path(packages[name]["manifest_path"]).parent
            lines.append(f'{name} = {{ path = "{folder}", features = {json.dumps(chosen)} }}')
        (self.folder / "Cargo.toml").write_text("\n".join([*lines, more]))
        shutil.copy(ROOT / "Cargo.lock", self.folder)

    def cargo(self, *arguments: str, target: str = "") -> Run:
        cross = [ROOT / "scripts/cross", target] if target else []
        command = [*cross, CARGO, *arguments, "--quiet", "--message-format=short", "--target-dir=target"]
        environment = os.environ | RUSTDOC_ENVIRONMENT
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)

    def document(self, packages: Packages, features: dict[str, list[str]], target: str) -> Crates:
        self.depend_on(packages, features)
        # Every commit, with any features, writes to the same files.
        output = self.folder / "target" / target / "doc"
        shutil.rmtree(output, ignore_errors=True)
        chosen = [f"--package={name}" for name in sorted(with_dependencies(packages, list(features)))]
        run = self.cargo("doc", "--no-deps", *chosen, target=target)
        if run.returncode:
            raise SystemExit(f"{run.stderr}The crates do not build, so they were not compared.")
        return Crates(output.glob("*.json"))


def examples_of(release: Packages, names: list[str]) -> str:
    """The end of a manifest: what the examples need from other projects, and the examples."""
    examples, needs = [], {}
    for package in (release[name] for name in names):
        own = [target for target in package["targets"] if target["kind"] == ["example"]]
        examples += [f'[[example]]\nname = "{one["name"]}"\npath = "{one["src_path"]}"' for one in own]
        for one in package["dependencies"]:
            if own and one["name"] not in names:
                source = f'path = "{one["path"]}"' if "path" in one else f'version = "{one["req"]}"'
                needs[one["name"]] = f"{one['name']} = {{ {source}, features = {json.dumps(one['features'])} }}"
    return "\n".join([*needs.values(), *examples])


def errors(run: Run) -> list[str]:
    return (re.findall(r".*\berror\b.*", run.stderr) or [run.stderr]) if run.returncode else []


def report(title: str, faults: list[str]) -> bool:
    print(f"{title}: {'BROKEN' if faults else 'kept'}", *faults, sep="\n  ", flush=True)
    return not faults


def check_rust(source: Path, user: User, bare_target: str) -> bool:
    old, new = packages_of(source), packages_of(ROOT)
    names = sorted(file.stem for file in source.glob("api/*.txt"))
    plain: dict[str, list[str]] = {name: [] for name in names}
    full = {name: list(old[name]["features"]) for name in names}
    gone = [name for name in names if name not in new]
    gone = gone or [f"{name}/{one}" for name in names for one in full[name] if one not in new[name]["features"]]
    if not report(f"{len(names)} crates and their features", [f"gone: {name}" for name in gone]):
        return False

    kept, seen = True, set()
    for title, features, target in (
        ("with no features", plain, ""),
        ("with all features", full, ""),
        # Some features take effect only where there is no operating system.
        (f"with all features on {bare_target}", {name: full[name] for name in names if full[name]}, bare_target),
    ):
        before = user.document(old, features, target)
        count, faults = promises.broken(before, user.document(new, features, target))
        news = [fault for fault in faults if fault not in seen]
        kept &= report(f"{count} promises {title}", news or ["as above"] * bool(faults))
        seen.update(faults)
        if features is plain:
            (user.folder / "src/main.rs").write_text(constants.program(before))

    user.depend_on(old, plain)
    then = user.cargo("run")
    user.depend_on(new, plain, examples_of(old, names))
    now = user.cargo("run")
    faults = errors(then) + errors(now) or constants.changed(then.stdout, now.stdout)
    kept &= report(f"{len(then.stdout.splitlines())} values of constants", faults)
    return report("The Rust examples", errors(user.cargo("build", "--examples"))) and kept


def check_c(source: Path, work: Path) -> bool:
    count, faults = header.broken(source / HEADER, ROOT / HEADER, work)
    kept = report(f"{count} names in the C header", faults)
    flags = ["-std=c11", "-Werror", "-Wno-deprecated-declarations", "-fsyntax-only", f"-I{(ROOT / HEADER).parent}"]
    run = subprocess.run(["cc", *flags, source / C_EXAMPLE], capture_output=True, text=True, check=False)
    return report("The C example", errors(run)) and kept


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/released", description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder to build in")
    parser.add_argument("--bare-target", required=True, help="a Rust target with no operating system")
    parser.add_argument("commits", nargs="+")
    options = parser.parse_args()
    work, kept = options.work.resolve(), True
    user = User(work / "user")
    for commit in options.commits:
        print(f"Since {commit}", flush=True)
        source = work / commit
        shutil.rmtree(source, ignore_errors=True)
        source.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        kept &= check_rust(source, user, options.bare_target) & check_c(source, work)
    return int(not kept)


if __name__ == "__main__":
    sys.exit(main())
