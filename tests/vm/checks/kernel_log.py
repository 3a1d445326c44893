"""What the guest's kernel thought of it all."""

import re

from harness import GUEST, require

# The stand-in is out of tree and unsigned. A warning, an oops or a lock-up sets a further bit.
STAND_IN_TAINT = 1 << 12 | 1 << 13
TROUBLE = re.compile(r"WARNING:|BUG:|Oops|Call Trace|Received NULL CQ|cq signature|unsupported event|NULL pointer")


def is_clean() -> None:
    log = GUEST.run("dmesg")
    require("qed_stand_in" in log, "the start of the log has been overwritten")
    trouble = TROUBLE.search(log)
    require(not trouble, log[trouble.start() :] if trouble else "")
    taint = int(GUEST.run("cat", "/proc/sys/kernel/tainted"))
    require(taint == STAND_IN_TAINT, f"the kernel's taint is {taint:#x}")
