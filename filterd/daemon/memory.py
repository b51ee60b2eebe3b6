"""Having the C allocator give a large mail's memory back. Only glibc needs telling (mallopt(3))."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 2**20


def return_large_blocks() -> None:
    """Left alone, glibc raises its idea of large to the largest block that it has seen freed.

    Each thread's heap then keeps room for several copies of the largest mail, for good.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        # That alone would shrink and grow the heap for every mail of over 128 KB.
        mallopt(_M_TRIM_THRESHOLD, 4 * _LARGE_BYTES)
