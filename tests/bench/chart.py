"""The chart in docs/performance.md."""

import math

STEP, LEFT, OCTAVE = 22, 290, 100


def draw(ratios):
    """A bar for each native (work, peer), on a logarithmic axis that starts at equal speed.

    Each value of `ratios` has the ratio for later epochs, and perhaps that for a first epoch.
    """
    bars = [
        (work, peer, ratio)
        for (work, peer), ratio in ratios.items()
        if "seedfeed" not in peer and not work.startswith(("python", "inline", "short"))
    ]
    height = STEP * (len(bars) + 3)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="18" font-weight="bold">Samples per second, as a multiple of a peer</text>',
        '<text x="390" y="18">Each bar is a later epoch; its dark part is the first.</text>',
    ]
    for octave in range(5):
        x = LEFT + OCTAVE * octave
        parts.append(f'<path d="M{x} 28V{height - STEP}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{height - 6}" text-anchor="middle">{2**octave}x</text>')
    for row, (work, peer, (later, *first)) in enumerate(bars):
        y = STEP * (row + 2)
        parts.append(f'<text x="10" y="{y}">{work}</text><text x="125" y="{y}">{peer}</text>')
        lengths = [round(OCTAVE * math.log2(ratio)) for ratio in (later, *first)]
        for length, colour in zip(lengths, ("#58b394", "#1d5c46"), strict=False):
            parts.append(
                f'<path d="M{LEFT} {y - 4}h{length}" stroke="{colour}" stroke-width="14"/>'
            )
        parts.append(f'<text x="{LEFT + max(lengths[0], 0) + 6}" y="{y}">{later:.2f}x</text>')
    return "\n".join([*parts, "</svg>\n"])
