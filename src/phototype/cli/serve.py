import argparse

from phototype.cli.options import define_command, read_settings
from phototype.errors import PhototypeError, require_extra
from phototype.serve.settings import TOKEN_VARIABLE, ServeSettings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        default="both",
        choices=["both", "edge", "cloud", "add-clinician", "add-node"],
        help="the role to run (default: both), or a credential to issue on the cloud's machine",
    )
    parser.add_argument(
        "name", nargs="?", help="the clinician's or the node's name; an existing one gets a new credential"
    )
    define_command(parser, run, ServeSettings)


def run(options: argparse.Namespace) -> int:
    settings = read_settings(options)
    if options.action.startswith("add-") != bool(options.name):
        raise PhototypeError("add-clinician and add-node take a name, and the roles take none.")
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    from phototype.serve import issue_credential, serve

    if options.action == "add-clinician":
        print(f"Password of {options.name}: {issue_credential(settings, 'clinician', options.name)}")
    elif options.action == "add-node":
        print(f"{TOKEN_VARIABLE}={issue_credential(settings, 'node', options.name)}")
    else:
        serve(settings, options.action)
    return 0
