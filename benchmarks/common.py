"""What the benchmarks share."""

import argparse
import io
import platform
import statistics
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from phototype.progress import usable_cores

RELEASE = "62b338c"


def parse(description, *parts, **numbers):
    """--data, which of `parts` to run, and an integer option for each of `numbers`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("data"), help="folder that holds the public data sets")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    print(f"{platform.machine()}, {usable_cores()} cores")
    return parser.parse_args()


def seconds(work, repeats=1):
    """The median time of `work`."""

    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def in_own_process(*arguments):
    """Run Python with these arguments. Returns its seconds, its peak memory in MB, and its output and errors."""
    started = time.perf_counter()
    # Through a small parent, since a forked child starts with its parent's peak on record.
    report = "import resource, subprocess, sys; status = subprocess.call([sys.executable, *sys.argv[1:]]); "
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
    done = subprocess.run(
        [sys.executable, "-c", report, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr[-2000:])
    *printed, peak = done.stdout.splitlines()
    return time.perf_counter() - started, int(peak) / 1024, printed, done.stderr


def command(*arguments):
    """The seconds and peak MB of a `phototype` command."""
    return in_own_process("-m", "phototype", *arguments)[:2]


def released_command(folder, *arguments):
    """`command` in release 0.1.0, which is unpacked from this repository's history into `folder`."""
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    start = f"import sys; sys.path.insert(0, {str(folder / 'src')!r}); from phototype.cli import main; sys.exit(main())"
    return in_own_process("-c", start, *arguments)[:2]


def versus(name, ours, baseline, unit, baseline_name, higher_is_better=False):
    ratio = ours / baseline if higher_is_better else baseline / ours
    print(f"{name}: {ours:,.3f} {unit}; {baseline_name} {baseline:,.3f} {unit}; {ratio:.2f}× as fast", flush=True)
