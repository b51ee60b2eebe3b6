"""Fuzz the SMPP codec.

python -m fuzz smpp -max_total_time=180 -len_control=0 -max_len=600 [FOLDER]
"""

from filterd.gateways.sms.smpp import Smpp
from fuzz import pdus


def check(data: bytes) -> None:
    pdus.check(Smpp(), data)
