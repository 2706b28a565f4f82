"""Write the manifests for CaFE.

Usage: python recipes/CaFE/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/cafe.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/CaFE/speech/recommended.yaml", *sys.argv[1:]]))
