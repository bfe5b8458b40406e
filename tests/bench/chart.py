"""The chart in docs/performance.md."""

import math

STEP, LEFT, OCTAVE = 22, 290, 100


def draw(ratios):
    """A bar for each native (work, peer), on a logarithmic axis that starts at equal speed."""
    bars = [
        (work, peer, ratio)
        for (work, peer), ratio in ratios.items()
        if "seedfeed" not in peer and not work.startswith(("python", "inline", "short"))
    ]
    height = STEP * (len(bars) + 3)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="18" font-weight="bold">Samples per second, as a multiple of a peer</text>',
    ]
    for octave in range(5):
        x = LEFT + OCTAVE * octave
        parts.append(f'<path d="M{x} 28V{height - STEP}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{height - 6}" text-anchor="middle">{2**octave}x</text>')
    for row, (work, peer, ratio) in enumerate(bars):
        y, length = STEP * (row + 2), round(OCTAVE * math.log2(ratio))
        parts += [
            f'<text x="10" y="{y}">{work}</text><text x="125" y="{y}">{peer}</text>',
            f'<path d="M{LEFT} {y - 4}h{length}" stroke="#2a7f62" stroke-width="14"/>',
            f'<text x="{LEFT + max(length, 0) + 6}" y="{y}">{ratio:.2f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
