"""The entry point of `python -m inksift`."""

import sys

from .cli.main import main

if __name__ == "__main__":
    sys.exit(main())
