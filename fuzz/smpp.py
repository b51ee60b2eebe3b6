"""Fuzz the SMPP codec, guided by coverage.

python -m fuzz.smpp -max_total_time=180 -len_control=0 -max_len=600 [FOLDER]
"""

from fuzz import pdus


def check(data: bytes) -> None:
    from filterd.gateways.sms.smpp import Smpp

    pdus.check(Smpp(), data)


if __name__ == "__main__":
    pdus.run(check)
