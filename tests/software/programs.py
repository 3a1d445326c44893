"""The programs, and the exact commands. Bash runs each in an empty folder, with $CONDA for conda-forge's prefix."""

from dataclasses import dataclass, replace

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Program:
    name: str
    server: str  # empty if the client starts every process itself
    client: str
    sign: str  # a regular expression that the output must match
    payload: int  # the cards must send at least this many bytes
    is_short: bool = True  # quick, and from Debian
    is_server_endless: bool = False
    # The flags of `qedr run`: one set if server and client share a run, or one for each.
    runs: tuple[str, ...] = ("",)
    providers: tuple[str, ...] = ("rust", "stock")
    stock_variable: str = ""  # what only the stock provider needs
    # It is set to go round the card, to show that the counters give that away.
    bypasses_card: bool = False


def rping(name: str, command: str = "rping", address: str = "127.0.0.1", count: int = 50) -> Program:
    common = f"{command} -a {address} -V -C {count} -S 10000"
    return Program(name, f"{common} -s", f"{common} -c -v", f"rdma-ping-{count - 1}:", 2 * count * 10000)


def rping_between(name: str, server: str, client: str, faults: str = "", count: int = 50) -> Program:
    runs = (f"--address {server} {faults}", f"--address {client} {faults}")
    return replace(rping(name, address=server, count=count), runs=runs)


def same_on_both(name: str, command: str, address: str, sign: str, payload: int) -> Program:
    """The client is the server's command, and then the server's address."""
    return Program(name, command, f"{command} {address}", sign, payload)


def gloo(mode: str) -> Program:
    command = f"seq 0 3 | xargs -P 4 -I RANK gloo RANK 4 . {mode}"
    return Program(f"Gloo's allreduce, by {mode}", "", command, "right on rank 3", 12 * 512 * KIB)


def perftest(name: str) -> Program:
    return same_on_both(f"{name} -R", f"{name} -R -F -n 100", "127.0.0.1", r" 65536 +100 ", 100 * 64 * KIB)


def fio(verb: str) -> Program:
    # fio never retries a send that finds no receive, so the depth covers the whole size.
    common = "fio --name=rdma --ioengine=rdma --port=7471 --bs=64k --size=4m --iodepth=64"
    if verb == "send":
        common += " --verify=crc32c"
    client = f"{common} --rw=write --do_verify=0 --hostname=127.0.0.1 --verb={verb}"
    return Program(f"fio {verb}", f"{common} --rw=read", client, "WRITE: .* io=4096KiB", 4 * MIB)


def fi_pingpong(provider: str, endpoint: str, variable: str = "") -> Program:
    command = f"{variable} fi_pingpong -p '{provider}' -e {endpoint} -c -I 20 -S 65536"
    return same_on_both(f"fi_pingpong {provider}", command, "127.0.0.1", "64k +20 +=20", 2 * 20 * 64 * KIB)


def mpi(name: str, mpirun: str, flags: str, program: str) -> Program:
    # Each rank's all-to-all alone sends 256 KiB to each of the others.
    return Program(name, "", f"{mpirun} -n 4 --oversubscribe {flags} {program}", "right on 4 ranks", 12 * 256 * KIB)


UCX = "UCX_TLS=rc_verbs,tcp,self UCX_RC_VERBS_TX_MIN_SGE=4"
# The stock provider has no ibv_create_ah, with which UCX would choose a GID.
UCX_GID = "UCX_IB_GID_INDEX=0"
OVER_UCX = "--mca pml ucx"
OVER_LIBFABRIC = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm' --mca btl self"
OVER_SHARED_MEMORY = "--mca pml ob1 --mca btl self,vader"


def ucx_perftest(test: str, size: int) -> Program:
    server = f"{UCX} $CONDA/bin/ucx_perftest"
    client = f"{server} 127.0.0.1 -t {test} -s {size} -n 100 -w 10"
    return Program(
        f"ucx_perftest {test}", server, client, "Final: +100 ", 100 * size, is_short=False, stock_variable=UCX_GID
    )


PROGRAMS = [
    rping("rping"),
    rping("rping -q", "rping -q"),
    rping("rping over IPv6", address="::1"),
    rping_between("rping between two runs", "127.0.0.2", "127.0.0.3"),
    replace(
        # Most losses cost a timeout of 2 s, as on Linux.
        rping_between("rping between two runs with 5% loss", "127.0.0.2", "127.0.0.3", "--drop 0.05", count=10),
        sign="(?s)rdma-ping-9:.*packets_dropped",
        is_short=False,
    ),
    rping_between("rping between two runs over IPv6", "fd00::2", "fd00::3"),
    replace(rping("rping of rdma-core 65", "$CONDA/bin/rping"), is_short=False),
    same_on_both("ucmatose", "ucmatose -c 8 -C 10 -S 1000 -m", "-s 127.0.0.1", "return status 0", 160_000),
    Program("rdma_server and rdma_client", "rdma_server", "rdma_client -s 127.0.0.1", "rdma_client: end 0", 32),
    Program("rdma_xserver and rdma_xclient", "rdma_xserver -c x", "rdma_xclient -c x -s 127.0.0.1", "XRC send", 16),
    same_on_both("rstream", "rstream -T v -S 65536 -C 10 -I 2", "-s 127.0.0.1", "64k +10 +2 ", 40 * 64 * KIB),
    Program(
        "rcopy",
        "rcopy -p 7427",
        "head -c 4M /dev/urandom >original; rcopy original 127.0.0.1:copy -p 7427; cmp original copy",
        "4194304 bytes",
        4 * MIB,
        is_server_endless=True,
    ),
    *map(perftest, ["ib_send_bw", "ib_write_bw", "ib_read_bw"]),
    Program(
        "qperf -cm1",
        "qperf",
        "qperf 127.0.0.1 -cm1 -t 1 rc_bw rc_lat rc_rdma_read_bw rc_rdma_write_bw",
        r"rc_rdma_write_bw:\s+bw += +[1-9]",
        3 * 64 * KIB,
        is_server_endless=True,
    ),
    *map(fio, ["send", "write", "read"]),
    fi_pingpong("verbs", "msg"),
    # It has no closing handshake, and fails if it sees the disconnection before its last completions.
    fi_pingpong("verbs;ofi_rxm", "rdm", "FI_OFI_RXM_CM_PROGRESS_INTERVAL=1000000"),
    # On a busy machine it often hangs or crashes with the stock provider. docs/software.md says what is known.
    replace(mpi("Open MPI 4 over libfabric", "mpirun.openmpi", OVER_LIBFABRIC, "mpi-debian"), providers=("rust",)),
    replace(
        mpi("Open MPI 5 over UCX", f"{UCX} $CONDA/bin/mpirun", OVER_UCX, "mpi-conda"),
        is_short=False,
        stock_variable=UCX_GID,
    ),
    ucx_perftest("tag_lat", 8),
    ucx_perftest("tag_bw", 64 * KIB),
    ucx_perftest("tag_sync_lat", 8),
    ucx_perftest("tag_sync_bw", 64 * KIB),
    gloo("polling"),
    # The stock provider shows Gloo the flushes of a destroyed QP, and it aborts on them.
    replace(gloo("events"), providers=("rust",)),
    replace(
        mpi("Open MPI 4 over shared memory is caught", "mpirun.openmpi", OVER_SHARED_MEMORY, "mpi-debian"),
        bypasses_card=True,
    ),
]
