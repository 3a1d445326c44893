"""Soft-RoCE in the guest as the peer of a model card under `qedr run` on the host."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness import GUEST, HOST, PROGRAMS, RELEASE, Failure, Side, Word, add, require, run_pair

RXE = GUEST.under("env", "RDMAV_DRIVERS=rxe")
GIDS = "/sys/class/infiniband/rxe0/ports/1/gids"
LOSS = ("--drop", "0.02", "--drop-incoming", "0.02")
# Retries would hide packets that the card rejects. It prints only the counters that are not zero.
REJECTED = {"malformed", "bad_icrc", "wrong_peer"}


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


def meet(program: Sequence[Word], sign: str, network: Network, flags: Sequence[str], model_serves: bool) -> str:
    """Returns the output of the model's side."""
    card = HOST.under(RELEASE / "qedr", "run", "--stats", "--address", network.host, *flags, "--")
    model = Side(card, [*program, "-d", "qedr0", "-g", 0, "-l", IPV4.host])
    rxe = Side(RXE, [*program, "-d", "rxe0", "-g", rxe_gid_index(network), "-l", GUEST_ADDRESS])
    if model_serves:
        return run_pair(model, rxe, sign, IPV4.host)[0]
    return run_pair(rxe, model, sign, GUEST_ADDRESS)[1]


def transfer(network: Network, flags: Sequence[str], model_serves: bool) -> str:
    output = meet([PROGRAMS / "transfer", "-e"], "every byte arrived\n", network, flags, model_serves)
    counters = {name: int(count) for name, count in re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE)}
    require("cqes" in counters and not counters.keys() & REJECTED, output)
    dropped = counters.get("packets_dropped", 0)
    require(bool(dropped) == (flags == LOSS), output)
    return f"{dropped} packets dropped, {counters.get('retransmissions', 0)} sent again"


def refusals(network: Network, flags: Sequence[str], model_serves: bool) -> None:
    meet([PROGRAMS / "refusals"], "every refusal was right", network, flags, model_serves)


def add_checks() -> None:
    stock = ("--provider", "stock")
    for role, model_serves in [("server", True), ("client", False)]:
        name = f"rxe, model as {role}"
        add(f"{name}: transfer", transfer, IPV4, (), model_serves, short=model_serves)
        add(f"{name}: transfer, 2% loss", transfer, IPV4, LOSS, model_serves, short=not model_serves)
        add(f"{name}: RNR and bad keys", refusals, IPV4, (), model_serves, short=model_serves)
    add("rxe over IPv6: transfer", transfer, IPV6, (), True)
    add("rxe, stock provider: transfer", transfer, IPV4, stock, True)
    add("rxe, stock provider: RNR and bad keys", refusals, IPV4, stock, True)
