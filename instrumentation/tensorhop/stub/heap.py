"""Keeps a model's speed from depending on where in the heap our few allocations happen to lie."""

# glibc follows no block that is larger than 32 MiB with its header.
_LARGEST_FOLLOWED_BYTES = 2**25 - 2**13


def keep_freed_memory() -> None:
    """Has glibc keep up to 64 MiB at the top of a heap, which it would else give back and fault in again.

    Whether a freed tensor lies at the top depends on every earlier allocation: one idle thread can add 500 page faults
    to each request. glibc keeps twice the largest block that it has seen freed, so it is shown one, which is never
    touched. Unlike `mallopt`, that leaves the user's MALLOC_ settings and other allocators as they are.
    """
    bytes(_LARGEST_FOLLOWED_BYTES)
