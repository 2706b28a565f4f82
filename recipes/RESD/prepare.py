"""Write the manifests for RESD.

Usage: python recipes/RESD/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/resd.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/RESD/speech/recommended.yaml", *sys.argv[1:]]))
