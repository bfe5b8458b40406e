"""bench.py PHOTOS DALI_PYTHON [WORK...]: Seedfeed beside its peers, in turn, as ratios of medians."""

import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = 5

# For each work, its peers and the least that Seedfeed should be of each.
WORKS = {
    "uint8": {"dali": 1.5, "torch-pillow": None, "torch-decode_image": None},
    "float32": {"torch-pillow": None},
    "python-pillow": {"torch": None},
    "python-tensors": {"torch": None},
    "python-integers": {"torch": None},
}


def rate(python, *arguments):
    command = [python, Path(__file__).with_name("contenders.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def main(photos, dali_python, *chosen):
    if unknown := set(chosen) - WORKS.keys():
        sys.exit(f"no such work: {', '.join(unknown)}; there are {', '.join(WORKS)}")
    missed = False
    print(f"{'work':<16}{'loader':<20}{'samples/s':>10}{'range':>18}  Seedfeed is")
    for work in chosen or WORKS:
        rates = {loader: [] for loader in ("seedfeed", *WORKS[work])}
        for _ in range(ROUNDS):
            for loader, measured in rates.items():
                python = dali_python if loader == "dali" else sys.executable
                measured.append(rate(python, work, loader, photos))
        for loader, measured in rates.items():
            median = statistics.median(measured)
            ratio = statistics.median(rates["seedfeed"]) / median
            verdict = "" if loader == "seedfeed" else f"{ratio:.2f}x"
            if target := WORKS[work].get(loader):
                verdict += f", {'meeting' if ratio >= target else 'MISSING'} {target}x"
                missed |= ratio < target
            spread = f"{min(measured):.0f}-{max(measured):.0f}"
            print(f"{work:<16}{loader:<20}{median:>10.0f}{spread:>18}  {verdict}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
