"""Runs the command line for `python -m onward.cli`."""

import sys

from onward.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
