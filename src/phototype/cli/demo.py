import argparse
from pathlib import Path

from phototype.cli.audit import print_audit
from phototype.cli.options import DATA_HELP, define_command
from phototype.cli.output import exit_status
from phototype.cli.stylize import print_scores


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help=f"{DATA_HELP} (default: lesions that the program draws)")
    parser.add_argument(
        "--out", type=Path, help="folder for everything (default: data/demo, or data/demo-<name of --data>)"
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of every random choice")
    define_command(parser, run)


def run(options: argparse.Namespace) -> int:
    from phototype.workflows import demo

    out = options.out or Path("data", f"demo-{options.data.resolve().stem}" if options.data else "demo")
    result = demo(options.data, out, seed=options.seed)
    assert result.variants.manifest is not None and result.run and result.run.report
    print_scores(result.variants.manifest)
    print_audit(result.run.report)
    status = exit_status(result.variants.errors)
    source = "a small sample" if options.data else "drawn lesions"
    print(f"\nThese figures come from {source}, and only show the workflow. Open:")
    for page in (result.variants.out, result.run.out):
        print(f"  {page.resolve() / 'report.html'}")
    return status
