"""Debian's qedr.ko and ib_uverbs.ko above the model, with each provider.

The guest's libibverbs.d is empty, so the provider that RDMAV_DRIVERS names is the only one loaded.
"""

import re
import signal
import time
from collections.abc import Sequence

from harness import BUILD, CARD_LOG, GUEST, PROGRAMS, RELEASE
from harness import Place, Side, Word, add, require, run_pair, start_pair

RUST = GUEST.under("env", f"RDMAV_DRIVERS={BUILD}/vm/libqedr_provider")
STOCK = GUEST.under("env", "RDMAV_DRIVERS=qedr")
PROVIDERS = {"ours": RUST, "stock": STOCK}
# The RoCEv2 GIDs of the card's two IPv4 addresses.
GID, OTHER_GID = 3, 5
KILLED = 128 + signal.SIGKILL

ROUNDS = 50
DEBIAN_PROGRAMS = {
    f"ibv_rc_pingpong -g {GID} -n {ROUNDS}": f"{ROUNDS} iters",
    f"ibv_rc_pingpong -g {GID} -n {ROUNDS} -e": f"{ROUNDS} iters",
    f"ibv_srq_pingpong -g {GID} -n {ROUNDS}": f"{ROUNDS} iters",
    f"ibv_xsrq_pingpong -g {GID} -n {ROUNDS}": "success",
    f"ib_write_bw -x {GID} -n {ROUNDS} -F": " 65536 ",
    f"ib_read_bw -x {GID} -n {ROUNDS} -F": " 65536 ",
}
EXTENDED_PINGPONG = f"ibv_rc_pingpong -g {GID} -n {ROUNDS} -N"
# These check `qedr run` in the kernel's place. Here they check that Linux agrees.
CASES = [
    "transitions", "objects_in_use", "unpinnable_memory", "bad_keys", "doorbell_order", "reset",
    "unread_events", "written_commands", "shared_domains", "fork_and_exec", "empty_region",
]
OUR_CASES = ["opened_qp", "queried_gid"]


def discovery() -> None:
    require("qedr0" not in GUEST.run("ibv_devices"), "a provider that nobody named serves qedr0")
    trace = RUST.run("strace", "-y", "-e", "trace=socket,openat,ioctl,write", "ibv_devinfo")
    require("qedr0" in trace and "rxe0\n" not in trace, trace)
    require("libqedr_provider-rdmav" in trace and "libqedr-rdmav" not in trace, trace)
    by_netlink = "NETLINK_RDMA" in trace and '"/sys/class/infiniband_verbs", O_RDONLY' not in trace
    require(by_netlink, f"the device was not found by netlink\n{trace}")
    calls = set(re.findall(r"^(\w+)\(\d+</dev/infiniband/uverbs", trace, re.MULTILINE))
    require(calls == {"ioctl"}, f"the commands went by {calls}\n{trace}")


def same_on_both_sides(place: Place, command: str, sign: str) -> None:
    side = Side(place, command.split())
    run_pair(side, side, sign)


def ours_beats_stock() -> None:
    """Only ours has the extended verbs, so they show who serves when both are there."""
    preloaded = STOCK.under(f"LD_PRELOAD={RELEASE}/libqedr_provider.so")
    named_first = GUEST.under("env", f"RDMAV_DRIVERS={BUILD}/vm/libqedr_provider:qedr")
    run_pair(Side(preloaded, EXTENDED_PINGPONG.split()), Side(named_first, EXTENDED_PINGPONG.split()), "iters")


def card_count(what: str) -> int:
    """The card logs its totals whenever a program closes the device."""
    return int(["0", *re.findall(rf"(\d+) {what}", CARD_LOG.read_text())][-1])


def transfer(server: Place, client: Place, flags: Sequence[Word], client_gid: int = OTHER_GID) -> str:
    words, before = [PROGRAMS / "transfer", *flags], card_count("DPM bursts")
    run_pair(Side(server, [*words, "-g", GID]), Side(client, [*words, "-g", client_gid]), "every byte arrived")
    bursts = card_count("DPM bursts") - before
    require(bursts, "no request went by DPM")
    return f"{bursts} DPM bursts"


def refusals(place: Place) -> None:
    side = Side(place, [PROGRAMS / "refusals", "-g", GID])
    run_pair(side, side, "every refusal was right")


def case(place: Place, name: str) -> None:
    place.run(PROGRAMS / "cases", name, seconds=60)


def resources() -> str:
    return GUEST.run("rdma", "resource", "show", "qedr0")


def kill_in_mid_transfer(place: Place) -> None:
    """Kills one program while writes flow both ways, and then the other."""
    before = resources()
    announcing = place.under("sh", "-c", 'echo $$ && exec "$@"', "sh", "stdbuf", "-oL")
    side = Side(announcing, ["ib_write_bw", "-x", GID, "-F", "--bidirectional", "--run_infinitely", "-D", 1])
    with start_pair(side, side, "127.0.0.1") as (server, client):
        while " 65536 " not in client.output():
            require(client.child.poll() is None, str(client))
            time.sleep(0.1)
        GUEST.run("kill", "-KILL", server.output().split()[0])
        require(server.status() == KILLED, str(server))
        # The client may have given up on its peer by now.
        GUEST.run("sh", "-c", f"kill -KILL {client.output().split()[0]} || true")
        client.status()
    after = resources()
    require(after == before, f"{before}has become\n{after}")
    transfer(place, place, ["-e", "-n", 14])


def add_checks() -> None:
    add("qedr.ko, ours: netlink discovery and ioctl commands", discovery, short=True)
    for provider, place in PROVIDERS.items():
        name, is_ours = f"qedr.ko, {provider}", place is RUST
        add(f"{name}: transfer", transfer, place, place, [], short=is_ours)
        add(f"{name}: transfer on one GID, with events", transfer, place, place, ["-e"], GID)
        add(f"{name}: transfer through an SRQ", transfer, place, place, ["-e", "-m", "srq"])
        # The stock provider's enhanced DPM is wrong for XRC. On one GID it does not apply.
        peer_gid = OTHER_GID if is_ours else GID
        add(f"{name}: transfer over XRC", transfer, place, place, ["-e", "-m", "xrc"], peer_gid, short=is_ours)
        add(f"{name}: RNR and bad keys", refusals, place, short=is_ours)
        for command, sign in DEBIAN_PROGRAMS.items():
            add(f"{name}: {command}", same_on_both_sides, place, command, sign, short=is_ours)
        for each in CASES + (OUR_CASES if is_ours else []):
            add(f"{name}: case {each}", case, place, each, short=is_ours)
        add(f"{name}: a kill in mid-transfer", kill_in_mid_transfer, place, short=is_ours)
    add(f"qedr.ko, ours: {EXTENDED_PINGPONG}", same_on_both_sides, RUST, EXTENDED_PINGPONG, f"{ROUNDS} iters")
    add("qedr.ko, ours beside stock: ours serves", ours_beats_stock, short=True)
    add("qedr.ko, ours against stock: transfer", transfer, RUST, STOCK, ["-e"], short=True)
