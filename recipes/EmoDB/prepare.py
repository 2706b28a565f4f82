"""Write the manifests for EmoDB.

Usage: python recipes/EmoDB/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/emodb.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/EmoDB/speech/recommended.yaml", *sys.argv[1:]]))
