"""Fuzz the CMPP codec, guided by coverage.

python -m fuzz.cmpp -max_total_time=180 -len_control=0 -max_len=600 [FOLDER]
"""

from fuzz import pdus


def check(data: bytes) -> None:
    from filterd.gateways.sms.cmpp import Cmpp

    pdus.check(Cmpp(2), data)
    pdus.check(Cmpp(3), data)


if __name__ == "__main__":
    pdus.run(check)
