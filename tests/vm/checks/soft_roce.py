"""Soft-RoCE in the guest as the peer of a model card under `qedr run` on the host."""

import ipaddress
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from harness import GUEST, HOST, PROGRAMS, RELEASE, Failure, Place, Side, Word, add, require, run_pair

RXE = GUEST.under("env", "RDMAV_DRIVERS=rxe")
GIDS = "/sys/class/infiniband/rxe0/ports/1/gids"
STOCK = ("--provider", "stock")
LOSS = ("--drop", "0.02", "--drop-incoming", "0.02")
# Retries would hide packets that the card rejects. It prints only the counters that are not zero.
REJECTED = {"malformed", "bad_icrc", "wrong_peer", "cm_malformed", "cm_unsupported"}
# Left alone, perftest asks the card for as many outstanding reads as Soft-RoCE has: 128.
STREAMS = {
    "ib_send_bw": ["--size=16384"],
    "ib_write_bw": ["--size=16384"],
    "ib_read_bw": ["--size=16384", "--outs=32"],
    "ib_atomic_bw": ["--outs=32"],
}


@dataclass(frozen=True)
class Network:
    host: str
    guest_gid: str


IPV4 = Network("192.0.2.1", "::ffff:192.0.2.2")
IPV6 = Network("2001:db8::1", "2001:db8::2")
GUEST_ADDRESS = "192.0.2.2"


def rxe_gid_index(network: Network) -> int:
    for line in GUEST.run("sh", "-c", f"cd {GIDS} && grep -s : [0-9] || true").splitlines():
        index, gid = line.split(":", 1)
        if ipaddress.ip_address(gid) == ipaddress.ip_address(network.guest_gid):
            return int(index)
    raise Failure(f"rxe0 has no GID {network.guest_gid}")


# Gives the words of a program for a device, a GID index and an address to listen on.
Program = Callable[[str, int, str], list[Word]]


def own(name: str, *flags: Word) -> Program:
    return lambda device, gid, address: [PROGRAMS / name, *flags, "-d", device, "-g", gid, "-l", address]


def perftest(name: str, *flags: Word) -> Program:
    return lambda device, gid, _: [name, "-F", "-n", 200, *flags, "-d", device, "-x", gid]


def card_at(network: Network, flags: Sequence[str]) -> Place:
    return HOST.under(RELEASE / "qedr", "run", "--stats", "--address", network.host, *flags, "--")


def meet(program: Program, sign: str, network: Network, flags: Sequence[str], model_serves: bool) -> str:
    model = Side(card_at(network, flags), program("qedr0", 0, IPV4.host))
    rxe = Side(RXE, program("rxe0", rxe_gid_index(network), GUEST_ADDRESS))
    if model_serves:
        output, _ = run_pair(model, rxe, sign, IPV4.host)
    else:
        _, output = run_pair(rxe, model, sign, GUEST_ADDRESS)
    return judge_counters(output, flags)


def judge_counters(output: str, flags: Sequence[str]) -> str:
    counters = {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE)}
    require("cqes" in counters and not counters.keys() & REJECTED, output)
    dropped = counters.get("packets_dropped", 0)
    require(bool(dropped) == (flags == LOSS), output)
    return f"{dropped} packets dropped, {counters.get('retransmissions', 0)} sent again"


def add_checks() -> None:
    # The line goes on if atomics were left out.
    transfer = partial(meet, own("transfer", "-e"), "every byte arrived\n")
    refusals = partial(meet, own("refusals"), "every refusal was right")
    for role, model_serves in [("server", True), ("client", False)]:
        name = f"rxe, model as {role}"
        add(f"{name}: transfer", transfer, IPV4, (), model_serves, short=model_serves)
        add(f"{name}: transfer, 2% loss", transfer, IPV4, LOSS, model_serves, short=not model_serves)
        add(f"{name}: RNR and bad keys", refusals, IPV4, (), model_serves, short=model_serves)
    add("rxe over IPv6: transfer", transfer, IPV6, (), True)
    add("rxe, stock provider: transfer", transfer, IPV4, STOCK, True)
    add("rxe, stock provider: RNR and bad keys", refusals, IPV4, STOCK, True)
    for tool, flags in STREAMS.items():
        stream = partial(meet, perftest(tool, "--bidirectional", "--qp-timeout=16", *flags), "BW average")
        add(f"rxe, many in flight: {tool}", stream, IPV4, (), True)
        add(f"rxe, many in flight: {tool}, 2% loss", stream, IPV4, LOSS, True)
