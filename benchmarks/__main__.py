"""Run the benchmarks and print a Markdown table."""

import argparse
import pkgutil
from importlib import import_module

import torch

import benchmarks
from benchmarks.harness import Case, Measurement, measure

HEADER = ["Job", "Input", "riskzoo", "Extra memory", "Peer", "Peer's time", "Ratio", "Target"]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def row(case: Case, result: Measurement) -> list[str]:
    memory = "" if result.peak_bytes is None else f"{result.peak_bytes / 1e6:.0f} MB"
    cells = [case.job, case.size, duration(result.ours), memory, case.peer, duration(result.theirs)]
    if result.theirs is None:
        return [*cells, "", ""]
    ratio = result.theirs / result.ours
    return [*cells, f"{ratio:.2f}", f"{case.target:g}" + (" missed" if ratio < case.target else "")]


def main() -> None:
    modules = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    areas = [name for name in modules if name != "harness" and not name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(areas)} (default: all)")
    parser.add_argument("--match", default="", help="only cases whose job or input holds this text")
    options = parser.parse_args()

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    for area in options.areas or areas:
        for case in import_module(f"benchmarks.{area}").cases():
            if options.match in f"{case.job} {case.size}":
                print("|", " | ".join(row(case, measure(case))), "|", flush=True)


if __name__ == "__main__":
    main()
