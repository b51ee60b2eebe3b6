"""Making glibc return a large mail's memory to the system. See mallopt(3)."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 2**20


def return_free_memory() -> None:
    """Loading the models and the word list leaves megabytes free in the middle of the heap."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def return_large_blocks() -> None:
    """Fix the size above which a block is mapped by itself, and so is returned when freed.

    Left alone, glibc raises that size to the largest block that it has seen freed. Each thread's
    heap then keeps room for several copies of the largest mail, for good.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        # With only that set, the heap would shrink and grow again for every mail of over 128 KB.
        mallopt(_M_TRIM_THRESHOLD, 4 * _LARGE_BYTES)
