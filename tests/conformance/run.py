"""Runs rdma-core's test suite, from Debian's python3-pyverbs.

Prints the counts and the reasons for skipping. A file of results has a line `skip NAME` or
`fail NAME` for each test that does not pass.
"""

import argparse
import collections
import gzip
import importlib
import multiprocessing
import random
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

VENDOR_MODULES = ("test_mlx5", "test_efa", "test_cuda")
SECONDS_PER_TEST = 120
SEED = 1

Result = tuple[str, str]  # pass, skip or fail, and the reason


def unpack(directory: Path) -> None:
    files = subprocess.check_output(["dpkg", "--listfiles", "python3-pyverbs"], text=True)
    source = next(Path(file).parent for file in files.split() if "run_tests.py" in file)
    directory.mkdir()
    for file in source.glob("*.py*"):
        if not file.name.startswith(VENDOR_MODULES):
            text = file.read_bytes()
            packed = file.suffix == ".gz"
            (directory / file.name.removesuffix(".gz")).write_bytes(gzip.decompress(text) if packed else text)


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def load(directory: Path, suite_arguments: list[str]) -> list[unittest.TestCase]:
    sys.path[:0] = [str(directory.parent), str(directory)]
    sys.argv[1:] = suite_arguments
    importlib.import_module("args_parser").parser.parse_args()
    return list(flatten(unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("tests"))))


def report(test: unittest.TestCase, pipe: Connection) -> None:
    random.seed(SEED)
    result = unittest.TestResult()
    test.run(result)
    if problems := result.errors + result.failures:
        pipe.send(("fail", problems[0][1]))
    else:
        pipe.send(("skip", result.skipped[0][1]) if result.skipped else ("pass", ""))


def run(test: unittest.TestCase) -> Result:
    """Each test has its own process, so that a crash or a hang costs only that test."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=report, args=(test, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(SECONDS_PER_TEST) else ("fail", "it hangs")
    except EOFError:
        return ("fail", "it crashes")
    finally:
        process.kill()
        process.join()


def read_results(path: Path) -> dict[str, str]:
    lines = path.read_text().splitlines()
    pairs = (line.split() for line in lines if line and not line.startswith("#"))
    return {name: outcome for outcome, name in pairs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --dev and --gid, go to the suite.")
    parser.add_argument("--expect", type=Path, help="fail on any skip or failure that this file lacks")
    parser.add_argument("--save", type=Path, help="write the results to this file")
    parser.add_argument("--only", default="", help="run the tests whose names hold this text")
    options, suite_arguments = parser.parse_known_args()
    expected = read_results(options.expect) if options.expect else {}
    with tempfile.TemporaryDirectory() as scratch:
        unpack(Path(scratch, "tests"))
        tests = [test for test in load(Path(scratch, "tests"), suite_arguments) if options.only in test.id()]
        results = {test.id().removeprefix("tests."): run(test) for test in tests}

    skips = collections.Counter(
        (name.split(".")[0], reason) for name, (outcome, reason) in results.items() if outcome == "skip"
    )
    for (module, reason), count in sorted(skips.items()):
        print(f"{count:4} skipped in {module}: {reason}")
    if options.save:
        lines = (f"{outcome} {name}\n" for name, (outcome, _) in results.items() if outcome != "pass")
        options.save.write_text("".join(sorted(lines)))
    surprises = [
        name
        for name, (outcome, _) in results.items()
        if outcome not in ("pass", expected.get(name, "pass") if options.expect else "skip")
    ]
    for name in surprises:
        print(f"unexpected: {results[name][0]} {name}: {results[name][1]}")
    counts = collections.Counter(outcome for outcome, _ in results.values())
    print(f"{len(results)} tests, {counts['pass']} pass, {counts['skip']} skip, {counts['fail']} fail")
    return 1 if surprises or not results else 0


if __name__ == "__main__":
    sys.exit(main())
