"""Fuzz the CMPP codec.

python -m fuzz cmpp -max_total_time=180 -len_control=0 -max_len=600 [FOLDER]
"""

from filterd.gateways.sms.cmpp import Cmpp
from fuzz import pdus


def check(data: bytes) -> None:
    pdus.check(Cmpp(2), data)
    pdus.check(Cmpp(3), data)
