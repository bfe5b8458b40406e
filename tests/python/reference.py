"""docs/stream.md in NumPy. It uses nothing of Seedfeed's."""

import math

import numpy as np

MASK = 2**64 - 1
LN2 = 0.6931471805599453


class Draws:
    def __init__(self, seed, epoch, index, visit, kind, occurrence=0):
        self.bits = np.random.Philox(
            key=np.array([seed, kind + (occurrence << 32)], np.uint64),
            counter=np.array([0, visit, index, epoch], np.uint64),
        )

    def word(self):
        return int(self.bits.random_raw())

    def unit(self):
        return (self.word() >> 11) * 2.0**-53

    def uniform(self, a, b):
        return a + (b - a) * self.unit()

    def below(self, n):
        return self.word() * n >> 64


def exp(x):
    k = round(x / LN2)
    r, s = x - k * LN2, 1.0
    for n in range(14, 0, -1):
        s = 1 + s * r / n
    return s * 2.0**k


def log(x):
    m, e = math.frexp(x)
    m, e = (2 * m, e - 1) if m < 0.75 else (m, e)
    t, s = (m - 1) / (m + 1), 0.0
    for n in range(23, 0, -2):
        s = 1 / n + s * (t * t)
    return e * LN2 + 2 * t * s


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def shuffled(seed, epoch, n, positions):
    return permuted(Draws(seed, epoch, 0, 0, 1), n, positions)


def permuted(draws, n, positions):
    if n <= 1024:
        table = list(range(n))
        for i in range(n, 1, -1):
            j = draws.below(i)
            table[i - 1], table[j] = table[j], table[i - 1]
        return [table[position] for position in positions]
    keys = [draws.word() for _ in range(8)]
    low_bits = (n - 1).bit_length() // 2
    high_bits = (n - 1).bit_length() - low_bits

    def walk(x):
        high, low = divmod(x, 2**low_bits)
        for r in (0, 2, 4, 6):
            high = (high + mix(low ^ keys[r])) % 2**high_bits
            low = (low + mix(high ^ keys[r + 1])) % 2**low_bits
        x = high << low_bits | low
        return x if x < n else walk(x)

    return [walk(position) for position in positions]


def weighted(seed, epoch, weights, count, replacement):
    if replacement:
        sums = np.cumsum(weights)
        units = (Draws(seed, epoch, 0, position, 7).unit() for position in range(count))
        return [int(np.searchsorted(sums, (1 - unit) * sums[-1])) for unit in units]
    draws = Draws(seed, epoch, 0, 0, 7, 1)
    times = [-log(1 - draws.unit()) for _ in weights]
    return [i for _, i in sorted((times[i] / w, i) for i, w in enumerate(weights) if w > 0)][:count]


def substitutes(key, n):
    draws = Draws(*key, 2)
    return [c + (c >= key[2]) for c in (draws.below(n - 1) for _ in range(32))]


def resized_crop_box(key, height, width, scale=(0.08, 1.0), ratio=(3 / 4, 4 / 3)):
    return crop_box(Draws(*key, 16), height, width, scale, ratio)


def crop_box(draws, height, width, scale, ratio):
    for _ in range(10):
        area = height * width * draws.uniform(*scale)
        aspect = exp(draws.uniform(log(ratio[0]), log(ratio[1])))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 1 <= w <= width and 1 <= h <= height:
            return draws.below(height - h + 1), draws.below(width - w + 1), h, w
    h, w = height, width
    if width / height < ratio[0]:
        h = max(round(width / ratio[0]), 1)
    elif width / height > ratio[1]:
        w = max(round(height * ratio[1]), 1)
    return (height - h) // 2, (width - w) // 2, h, w


def random_crop(key, image, size, padding, mode):
    image = np.pad(image, [(padding, padding), (padding, padding), (0, 0)], mode)
    draws = Draws(*key, 17)
    top, left = (draws.below(side - size + 1) for side in image.shape[:2])
    return image[top : top + size, left : left + size]


def flips(key, occurrence=0):
    return Draws(*key, 18, occurrence).unit() < 0.5


def bilinear_weights(m, n):
    matrix = np.zeros((n, m), np.int64)
    stretch = max(m / n, 1)
    for i in range(n):
        center = (i + 0.5) * (m / n)
        low, high = math.floor(center - stretch + 0.5), math.floor(center + stretch + 0.5)
        inputs = np.arange(max(low, 0), min(high, m))
        sums = np.cumsum(np.maximum(1 - abs((inputs + 0.5 - center) / stretch), 0))
        matrix[i, inputs] = np.diff(np.floor(sums / sums[-1] * 16384 + 0.5), prepend=0)
    return matrix


def resize(image, height, width):
    image = 8192 + np.einsum("xj,yjc->yxc", bilinear_weights(image.shape[1], width), image) >> 14
    return 8192 + np.einsum("yj,jxc->yxc", bilinear_weights(image.shape[0], height), image) >> 14


def twister_state(word):
    pairs = [mix(word + i * 0x9E3779B97F4A7C15 & MASK) for i in range(1, 313)]
    return np.array(pairs, np.uint64).view(np.uint32)


def mixed(seed, sizes, weights, turn):
    """The index and the visit at a turn of a shuffled Mix."""
    total = 0.0
    for weight in weights:
        total += weight
    nodes = [(max(round(w / total * 2**48), 1), i) for i, w in enumerate(weights) if w > 0]
    while len(nodes) > 1:
        left, right, *rest = sorted(nodes, key=lambda node: node[0])
        nodes = [*rest, (left[0] + right[0], (left, right))]
    quota, below = nodes[0]
    while isinstance(below, tuple):
        before, after = ((t * below[0][0] + quota // 2) // quota for t in (turn, turn + 1))
        (quota, below), turn = (below[0], before) if after > before else (below[1], turn - before)
    visit, place = divmod(turn, sizes[below])
    (index,) = permuted(Draws(seed, 0, below, visit, 8), sizes[below], [place])
    return sum(sizes[:below]) + index, visit
