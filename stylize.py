"""The same as `phototype stylize`, as a script for `torchrun` and `srun`."""

import sys

from phototype.cli import main

if __name__ == "__main__":
    sys.exit(main(["stylize", *sys.argv[1:]]))
