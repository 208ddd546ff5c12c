"""The same as `phototype train`, as a script for `torchrun` and `srun`."""

import sys

from phototype.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
