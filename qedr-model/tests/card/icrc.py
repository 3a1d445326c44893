"""Prints how many packets of a capture have the ICRC that scapy computes, and how many do not."""

import struct
import sys
import zlib

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.packet import Packet, raw
from scapy.utils import rdpcap


def ipv6_icrc(packet: Packet) -> bytes:
    """Scapy's RoCE layer knows only IPv4, so this masks IPv6's variant fields with its layers."""
    masked = packet[IPv6].copy()
    masked.tc, masked.fl, masked.hlim = 0xFF, 0xFFFFF, 0xFF
    masked[UDP].chksum = 0xFFFF
    masked[BTH].fecn, masked[BTH].becn, masked[BTH].resv6 = 1, 1, 0x3F
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + raw(masked)[:-4]))


def agrees(packet: Packet) -> bool:
    icrc = packet[BTH].compute_icrc(b"") if IP in packet else ipv6_icrc(packet)
    return icrc == packet.original[-4:]


verdicts = [agrees(packet) for packet in rdpcap(sys.argv[1]) if Ether in packet]
print(verdicts.count(True), verdicts.count(False))
