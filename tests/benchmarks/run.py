"""Run the benchmarks, which need the `bench` extra and an otherwise idle machine."""

import argparse

import false_alarms
import grid
import plans
import scaling
import targets
import windows

SUITES = {
    "targets": lambda args: targets.main(args.seed, args.match),
    "plans": lambda args: plans.main(args.seed),
    "windows": lambda args: windows.main(args.seed),
    "grid": lambda args: grid.main(args.seed, args.match, args.cells),
    "scaling": lambda args: scaling.main(args.seed),
    "drift": lambda args: false_alarms.main(args.seed),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=[*SUITES, "all"], default="targets")
    parser.add_argument("--seed", type=int, default=0, help="for the data and the sample of cells")
    parser.add_argument("--cells", type=int, default=240, help="the size of the grid's sample")
    parser.add_argument("--match", default="", help="run only workloads whose label has this text")
    args = parser.parse_args()
    for name in SUITES if args.suite == "all" else [args.suite]:
        SUITES[name](args)
        print()
