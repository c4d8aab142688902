"""Runs cnnviz beside its peers, and writes a table and a sheet for each suite into out/.

Run nothing else meanwhile. All suites together take several hours on two cores.
"""

import argparse
from pathlib import Path

import breadth
import classes
import digits
import domains
import filters
import inside
import pairs
import photos
import small
from harness import OUT, hardware

SUITES = {
    "filters": filters.compare,
    "classes": classes.compare,
    "architectures": classes.compare_architectures,
    "small": small.measure,
    "maco": classes.compare_maco,
    "ablation": classes.ablate,
    "digits": digits.measure,
    "attribution": inside.compare_attribution,
    "exemplars": inside.measure_exemplars,
    "atlas": inside.measure_atlas,
    "steps": breadth.measure_steps,
    "commands": breadth.measure_commands,
    "domains": domains.measure,
    "style": photos.compare_style,
    "pairs": pairs.compare,
    "dream": photos.compare_dream,
    "large": photos.measure_large,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="see the docs")
    job = parser.parse_args()
    if unknown := set(job.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(unknown)}")
    OUT.mkdir(exist_ok=True)
    for name in job.suites or SUITES:
        report = f"## {name}\n\n{hardware()}\n\n{SUITES[name](job.data.resolve())}\n"
        (OUT / f"{name}.md").write_text(report)
        print(report, flush=True)


if __name__ == "__main__":
    main()
