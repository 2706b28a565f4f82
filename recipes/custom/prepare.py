"""Write the manifests for a custom table.

Usage: python recipes/custom/prepare.py --table FILE

The corpus reader is speechbrain_ser/corpora/custom.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/custom/speech/recommended.yaml", *sys.argv[1:]]))
