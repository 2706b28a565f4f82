"""Write the manifests for RAVDESS.

Usage: python recipes/RAVDESS/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/ravdess.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/RAVDESS/speech/recommended.yaml", *sys.argv[1:]]))
