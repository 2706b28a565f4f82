"""Entry point of `python -m speechbrain_ser`."""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main())
