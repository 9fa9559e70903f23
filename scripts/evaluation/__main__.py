"""Runs the evaluation as `python -m evaluation`."""

import signal
import sys

from evaluation.command import main

# A time limit then ends the run as Ctrl-C does, with the results so far.
signal.signal(signal.SIGTERM, signal.default_int_handler)
sys.exit(main(sys.argv[1:]))
