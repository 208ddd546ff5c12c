"""What commands print."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(name, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    if title:
        print(f"\n{title}", end="")
    # Without markup, a label such as "[red]" stays text.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(table)


def print_paths(**paths: Path) -> None:
    for name, path in paths.items():
        print(f"{name.replace('_', ' ').capitalize()}: {path}")


def exit_status(errors: Sequence[str]) -> int:
    """List the items that failed, and return 1 if there are any."""
    if errors:
        print(f"{len(errors):,} failed:", *errors, sep="\n  ", file=sys.stderr)
    return 1 if errors else 0


def format_estimate(estimate: dict[str, Any], sign: str = "", digits: int = 2) -> str:
    if estimate["value"] is None:
        return "undefined"
    return "{value:{0}} ({low:{0}}, {high:{0}})".format(f"{sign}.{digits}f", **estimate)
