"""Linux's NVMe host and target, joined through qedr.ko. They use fast registration and kernel queues."""

from connections import CARD
from harness import GUEST, add, require

DISK, STORE = "/dev/nvme0n1", "/dev/ram0"
CONTROLLER = "/sys/class/nvme/nvme0"
TARGET = "/sys/kernel/config/nvmet"
SIZES = (512, 4096, 4608, 65536, 1 << 20)
CONNECT = f"""
    cd {TARGET}
    mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
    echo 1 >subsystems/disk/attr_allow_any_host
    printf {STORE} >subsystems/disk/namespaces/1/device_path
    echo 1 >subsystems/disk/namespaces/1/enable
    echo rdma >ports/1/addr_trtype
    echo ipv4 >ports/1/addr_adrfam
    echo {CARD} >ports/1/addr_traddr
    echo 4420 >ports/1/addr_trsvcid
    ln -s {TARGET}/subsystems/disk ports/1/subsystems
    echo transport=rdma,traddr={CARD},trsvcid=4420,nqn=disk,keep_alive_tmo=120 >/dev/nvme-fabrics
    until [ -e {DISK} ]; do sleep 0.1; done
"""
DISCONNECT = f"""
    echo 1 >{CONTROLLER}/delete_controller
    cd {TARGET}
    rm ports/1/subsystems/disk
    rmdir ports/1 subsystems/disk/namespaces/1 subsystems/disk
"""


def shell(script: str) -> str:
    return GUEST.run("sh", "-ec", script.strip().replace("\n", ";"))


def copy(size: int) -> None:
    """Holds each direction against the target's own disk, where two mistakes cannot cancel."""
    blocks = f"bs={size} count=4 status=none"
    for writer, reader in [(DISK, STORE), (STORE, DISK)]:
        shell(f"""
            head -c {4 * size} /dev/urandom >/tmp/blocks
            dd if=/tmp/blocks of={writer} oflag=direct {blocks}
            dd if={reader} iflag=direct {blocks} | cmp - /tmp/blocks
        """)


def fio(size: str) -> None:
    output = shell(
        f"fio --name=verify --filename={DISK} --direct=1 --ioengine=libaio --iodepth=32 --rw=randwrite "
        f"--bsrange=512-1m --size={size} --verify=crc32c --verify_fatal=1 --verify_state_save=0"
    )
    require("err= 0" in output and "READ:" in output, output)


def serve_disk(has_srq: bool) -> None:
    shell(CONNECT)
    try:
        srqs = GUEST.run("rdma", "resource", "show", "srq")
        require(("qedr0" in srqs) == has_srq, f"the SRQs are: {srqs}")
        for size in SIZES:
            copy(size)
        fio("64m")
        shell(f"echo 1 >{CONTROLLER}/reset_controller; grep -x live {CONTROLLER}/state")
        copy(SIZES[-1])
        fio("16m")
    finally:
        shell(DISCONNECT)
    # Linux would hide a failed command, by connecting again and repeating it.
    complaints = shell("dmesg | grep -iE 'nvme.*(error|fail|timeout|reconnect)' || true")
    require(not complaints, complaints)


def add_checks() -> None:
    add("NVMe on RoCE", serve_disk, False, short=True)
    add("NVMe on RoCE, with an SRQ", serve_disk, True, short=True, guest="guarded")
    add("NVMe on iWARP", serve_disk, False, short=True, guest="iwarp")
