"""Write the manifests for MELD.

Usage: python recipes/MELD/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/meld.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/MELD/speech/recommended.yaml", *sys.argv[1:]]))
