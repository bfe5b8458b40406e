"""docs/stream.md on documents, named mixes and buckets. It uses nothing of Seedfeed's."""

import math

import xxhash

from reference import Draws, permuted


def _best_fit(pieces, seq_len):
    bins = []  # Each is its room, when it was last added to, and its pieces.
    for time, piece in enumerate(sorted(pieces, key=lambda it: -it[2])):
        fitting = [it for it in bins if it[0] >= piece[2]]
        if not fitting:
            bins.append([seq_len, 0, []])
        chosen = min(fitting or bins[-1:], key=lambda it: (it[0], -it[1]))
        chosen[:] = chosen[0] - piece[2], time, [*chosen[2], piece]
    return [it[2] for it in bins]


def kept_of(length, seq_len, overflow):
    return (
        length if length <= seq_len else {"split": length, "truncate": seq_len, "drop": 0}[overflow]
    )


def packed(lengths, seq_len, method, overflow):
    """Each row's pieces, as (document, first token, count)."""
    kept, rows = [kept_of(it, seq_len, overflow) for it in lengths], []
    if method == "concat":
        room = 0
        for document, left in enumerate(kept):
            while left:
                if not room:
                    rows.append([])
                    room = seq_len
                count = min(room, left)
                rows[-1].append((document, kept[document] - left, count))
                room, left = room - count, left - count
        return rows
    for first in range(0, len(kept), 4096):
        group = [*enumerate(kept[first : first + 4096], first)]
        rows += [[(d, at, seq_len)] for d, n in group for at in range(0, n - seq_len + 1, seq_len)]
        rows += _best_fit(
            [(d, n - n % seq_len, n % seq_len) for d, n in group if n % seq_len], seq_len
        )
    return rows


def row(pieces, documents, masks, seq_len, overflow, style, pad):
    """The fields of one row, as lists."""
    cells = []  # Each is a token, its position, its segment, its mask, and the next two or None.
    for segment, (document, first, count) in enumerate(pieces, 1):
        tokens = documents[document][: kept_of(len(documents[document]), seq_len, overflow)]
        mask = masks[document] if masks else [1] * len(tokens)
        for at in range(first, first + count):
            following = (tokens[at + 1], mask[at + 1]) if at + 1 < len(tokens) else (pad, 0)
            cells.append((tokens[at], at - first, segment, mask[at], *following))
    cells += [(pad, at, 0, 0, pad, 0) for at in range(seq_len - len(cells))]
    tokens, positions, segments, mask, labels, counts = map(list, zip(*cells, strict=True))
    if style == "plain":
        return {
            "tokens": tokens,
            "position_ids": positions,
            "segment_ids": segments,
            "loss_mask": mask,
        }
    if style == "megatron":
        return {"tokens": tokens, "labels": labels, "position_ids": positions, "loss_mask": counts}
    labels = [it[0] if it[1] and it[3] else -100 for it in cells]
    return {"input_ids": tokens, "labels": labels, "position_ids": positions}


def _quotas(weights, names):
    total = 0.0
    for name in names:
        total += weights.get(name, 0)
    return [(max(round(weights[it] / total * 2**32), 1), it) for it in names if weights.get(it)]


def _counts(nodes, turns):
    while len(nodes) > 1:
        left, right, *rest = sorted(nodes, key=lambda node: node[0])
        nodes = [*rest, (left[0] + right[0], (left, right))]
    quota, below = nodes[0]
    if isinstance(below, str):
        return {below: turns}
    left = (turns * below[0][0] + quota // 2) // quota
    return _counts([below[0]], left) | _counts([below[1]], turns - left)


def staged(seed, sizes, stages, count):
    """The source and the sample at each of the first turns of a shuffled Mix of named sources."""
    names, starts, turns = sorted(sizes, key=str.encode), [], []
    for start in sorted(stages):
        if not starts or _quotas(stages[start], names) != _quotas(stages[starts[-1]], names):
            starts.append(start)
    for start, end in zip(starts, [*starts[1:], count], strict=True):
        quotas = _quotas(stages[start], names)
        for block in range(math.ceil((end - start) / 1024)):
            before, after = (_counts(quotas, 1024 * it) for it in (block, block + 1))
            listed = [name for _, name in quotas for _ in range(after[name] - before[name])]
            turns += [
                listed[it] for it in permuted(Draws(seed, start, block, 0, 10), 1024, range(1024))
            ]
        del turns[end:]
    taken, orders, samples = dict.fromkeys(names, 0), {}, []
    for name in turns[:count]:
        visit, place = divmod(taken[name], sizes[name])
        if place == 0:
            draws = Draws(seed, 0, xxhash.xxh3_64_intdigest(name.encode()), visit, 8, 1)
            orders[name] = permuted(draws, sizes[name], range(sizes[name]))
        samples.append((name, orders[name][place]))
        taken[name] += 1
    return samples


def bucketed(seed, epoch, lengths, max_total):
    left, batches = sorted(range(len(lengths)), key=lambda it: -lengths[it]), []
    for number in range(len(lengths)):
        if not left:
            break
        longest = lengths[left[0]]
        size = 2**24 if longest * 2**24 <= max_total else math.floor(max_total / longest)
        size -= size * longest > max_total
        similar = sum(lengths[it] >= longest * (31 / 32) for it in left)
        count = max(similar // size, 2) * size
        bucket, left = left[:count], left[count:]
        order = permuted(Draws(seed, epoch, number, 0, 11, 1), len(bucket), range(len(bucket)))
        batches += [
            [bucket[it] for it in order[at : at + size]] for at in range(0, len(bucket), size)
        ]
    order = permuted(Draws(seed, epoch, 0, 0, 11), len(batches), range(len(batches)))
    return [batches[it] for it in order]
