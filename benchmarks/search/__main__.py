"""Benchmarks of Search: `python benchmarks/search [PART ...]`.

Runs are cached under benchmarks/.cache/search, where the plot goes too. GPSampler needs torch, and
is left out without it.
"""

import argparse
from importlib.util import find_spec

import example
import memory
import parallel
import suite
import timing
from threadpoolctl import threadpool_limits

PARTS = {
    "suite": lambda options: suite.compare(options.seeds or 30, options.gp_seeds),
    "example": lambda options: example.compare(options.seeds or 10),
    "memory": lambda options: memory.compare(options.seeds or 30),
    "parallel": lambda options: parallel.compare(options.seeds or 30),
    "timing": lambda options: timing.compare(with_gp=options.gp_seeds > 0),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--seeds", type=int, help="default: 30, and 10 for the example")
    parser.add_argument("--gp-seeds", type=int, default=30 if find_spec("torch") else 0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    with threadpool_limits(1):
        for part in options.parts or PARTS:
            print(f"## {part}\n", flush=True)
            PARTS[part](options)
