"""Runs other people's RDMA programs on the software card, with each provider, and checks that they used it."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from shlex import quote

from programs import PROGRAMS, Program

BUILD = Path(os.environ.get("CARGO_TARGET_DIR", "target")).resolve()
SOFTWARE = BUILD / "software"
SECONDS = 120
# No packet can leave these namespaces, and every process ends with them.
CONFINED = [
    "timeout",
    "--foreground",
    "-s",
    "KILL",
    str(SECONDS),
    "unshare",
    "--net",
    "--pid",
    "--mount-proc",
    "--kill-child",
]
if os.geteuid() != 0:
    CONFINED.append("--map-root-user")
# With no IPv4 address but 127.0.0.1, getaddrinfo would give only IPv6 ones.
NETWORK = "ip link set lo up; for each in 192.0.2.1 fd00::2 fd00::3; do ip address add $each dev lo; done"
ENVIRONMENT = {
    "PATH": f"{BUILD}/release:{SOFTWARE}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
    "CONDA": f"{SOFTWARE}/conda",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def script(program: Program, provider: str) -> str:
    def under_qedr(flags: str, commands: str) -> str:
        variable = program.stock_variable if provider == "stock" else ""
        return f"{variable} qedr run --stats --provider {provider} {flags} -- bash -ec {quote(commands)}"

    def together(server: str, client: str) -> str:
        ending = "kill $!" if program.is_server_endless else "wait $!"
        return f"{server} & until [ -e listening ]; do kill -0 $!; sleep 0.05; done; {client}; {ending}"

    if not program.server:
        return under_qedr(*program.runs, program.client)
    server = f"LD_PRELOAD=$LD_PRELOAD:{quote(str(SOFTWARE / 'bin/listening.so'))} {program.server}"
    if len(program.runs) == 1:
        return under_qedr(*program.runs, together(server, program.client))
    return together(*map(under_qedr, program.runs, [server, program.client]))


def total(counter: str, output: str) -> int:
    """Adds up what the cards have sent, over the counters whose names match."""
    return sum(map(int, re.findall(rf"^{counter} +(\d+) +\d+$", output, re.MULTILINE)))


def judge(program: Program, status: int, output: str) -> tuple[bool, str]:
    if status != 0:
        return False, f"status {status}"
    if not re.search(program.sign, output):
        return False, f"the output lacks '{program.sign}'"
    if "qedr: driver mistake" in output:
        return False, "the card found a driver's mistake"
    # Counted by opcode, since the connection manager's own packets prove nothing.
    packets, size = total("X?RC [a-z ]+", output), total("bytes", output)
    has_used_card = packets > 0 and size >= program.payload
    remark = f"{packets} packets, {size} bytes" + ("" if has_used_card else f" of at least {program.payload}")
    return has_used_card != program.bypasses_card, remark


def passes(name: str, program: Program, provider: str) -> bool:
    began, commands = time.monotonic(), script(program, provider)
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [*CONFINED, "bash", "-ec", f"{NETWORK}; {commands}; exit"],
            cwd=folder,
            env=ENVIRONMENT | {"HOME": folder, "TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
    is_good, remark = judge(program, result.returncode, result.stdout)
    print(f"{'ok  ' if is_good else 'FAIL'} {time.monotonic() - began:5.1f} s  {name}: {remark}", flush=True)
    if not is_good:
        print(f"$ {commands}", *(line[:200] for line in result.stdout.splitlines()), sep="\n", flush=True)
    return is_good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="run only quick programs from Debian")
    parser.add_argument("--only", default="", help="run the checks whose names hold this text")
    options = parser.parse_args()
    checks = [
        (f"{program.name} ({provider})", program, provider)
        for program in PROGRAMS
        for provider in program.providers
        if program.is_short or not options.short
    ]
    chosen = [check for check in checks if options.only in check[0]]
    if not chosen:
        parser.error(f"no check has '{options.only}' in its name")
    failed = [check[0] for check in chosen if not passes(*check)]
    if options.short and failed:
        # perftest has a race of its own, which a busy machine can make it lose.
        print("Trying once more:", *failed, sep="\n    ", flush=True)
        failed = [check[0] for check in chosen if check[0] in failed and not passes(*check)]
    print(f"{len(chosen) - len(failed)} of {len(chosen)} checks pass", *failed, sep="\nfailed: ")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
