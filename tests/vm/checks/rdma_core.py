"""rdma-core's test suite on the real driver."""

import re
from dataclasses import dataclass

from harness import BUILD, GUEST, PROJECT, add, require
from real_driver import GID, PROVIDERS

SUITE_SECONDS = 1800
RESULTS = "/tmp/results"
# What the guest's card offers of the extended verbs: no UD, atomics or memory windows.
EXTENDED = re.compile(r"test_qp_ex_x?rc_(send|rdma)|test_x?rc_traffic_cq_ex")


@dataclass(frozen=True)
class Outcome:
    counts: str
    skipped: set[str]
    failed: set[str]


def run_suite(provider: str, only: str = "") -> Outcome:
    flags = ["--dev", "qedr0", "--gid", GID, "--only", only, "--save", RESULTS]
    words = ["python3", PROJECT / "tests/conformance/run.py", *flags]
    with PROVIDERS[provider].start(*words, seconds=SUITE_SECONDS) as process:
        # A test that fails makes the status 1, and is judged by the caller.
        process.status()
        output = process.output()
    counts = re.findall(r"^\d+ tests, [1-9]\d* pass.*", output, re.MULTILINE)
    require(counts, output)
    results = GUEST.run("cat", RESULTS)
    (BUILD / f"vm/suite-{provider}.log").write_text(output + results)
    skipped, failed = (set(re.findall(rf"^{kind} (.+)", results, re.MULTILINE)) for kind in ("skip", "fail"))
    return Outcome(counts[0], skipped, failed)


def require_extended(ours: Outcome) -> None:
    missed = sorted(ours.failed | set(filter(EXTENDED.search, ours.skipped)))
    require(not missed, f"ours does not pass {missed}: see {BUILD}/vm/suite-ours.log")


def extended_tests() -> str:
    ours = run_suite("ours", only="ex.")
    require_extended(ours)
    return ours.counts


def whole_suite() -> str:
    stock, ours = run_suite("stock"), run_suite("ours")
    require_extended(ours)
    lost = sorted(ours.skipped - stock.skipped - stock.failed)
    require(not lost, f"only the stock provider passes {lost}")
    require(any(map(EXTENDED.search, stock.skipped)), "the extended-verbs tests have other names now")
    return f"ours {ours.counts}; stock {stock.counts}"


def add_checks() -> None:
    add("rdma-core's tests: test_qpex and test_cqex", extended_tests, short=True)
    add("rdma-core's tests: all, on each provider", whole_suite)
