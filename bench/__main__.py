"""Time fastmlp against its peers and print Markdown tables."""

import argparse
from pathlib import Path

from bench import report
from bench.harness import Harness
from bench.suites import (
    deploy,
    derivatives,
    estimators,
    fashion,
    features,
    growth,
    products,
    scaling,
    speed,
    surrogates,
    sweep,
    tables,
)

SUITES = {
    "speed": speed,
    "sweep": sweep,
    "scaling": scaling,
    "products": products,
    "features": features,
    "derivatives": derivatives,
    "growth": growth,
    "fashion": fashion,
    "estimators": estimators,
    "surrogates": surrogates,
    "tables": tables,
    "deploy": deploy,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        command = commands.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        command.add_argument(
            "-k", "--filter", default="", metavar="REGEX", help="run only the cases that match"
        )
        command.add_argument(
            "--rounds", type=int, default=suite.ROUNDS, help="turns per contender (%(default)s)"
        )
        command.add_argument("--json", type=Path, help="also write the tables and every timing")
        if hasattr(suite, "add_arguments"):
            suite.add_arguments(command)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    machine = report.describe_machine()
    with Harness(options.rounds, options.filter) as harness:
        tables = [table for table in SUITES[options.suite].run(harness, options) if table.rows]
    if not tables:
        raise SystemExit(f"No case of {options.suite} matches {options.filter!r}.")
    print(report.as_markdown(machine, tables))
    if options.json:
        options.json.write_text(report.as_json(machine, tables, harness.samples))


if __name__ == "__main__":
    main()
