"""Write the manifests for Oreau.

Usage: python recipes/Oreau/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/oreau.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/Oreau/speech/recommended.yaml", *sys.argv[1:]]))
