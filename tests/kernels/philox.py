"""`uniform` in NumPy, as docs/reference.md defines it."""

import numpy as np

LOW = 2**32 - 1


def philox(key, *counter):
    """The four results of Philox4x32-10. Counter words that are left out are 0."""
    key = np.asarray(key).astype(np.uint64)
    k0, k1 = key & LOW, key >> 32
    c0, c1, c2, c3 = (np.asarray(word).astype(np.uint64) for word in (*counter, 0, 0, 0, 0)[:4])
    for _ in range(10):
        p, q = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (q >> 32) ^ c1 ^ k0, q & LOW, (p >> 32) ^ c3 ^ k1, p & LOW
        k0, k1 = (k0 + 0x9E3779B9) & LOW, (k1 + 0xBB67AE85) & LOW
    return c0, c1, c2, c3


def uniform_at(seed, *coordinates):
    """All the arguments are broadcast together."""
    key = np.asarray(seed).astype(np.int64)
    for place in coordinates[:-4]:
        low, high, _, _ = philox(key, 1, place)
        key = high << 32 | low
    n, *others = coordinates[:-5:-1] or [0]
    return (np.choose(n % 2 + n // 8 % 2 * 2, philox(key, n & ~9, *others)) >> 8) / 2**24


def uniform(seed, *shape):
    return uniform_at(seed, *np.indices(shape, sparse=True))
