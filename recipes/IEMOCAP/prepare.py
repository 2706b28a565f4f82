"""Write the manifests for IEMOCAP.

Usage: python recipes/IEMOCAP/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/iemocap.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/IEMOCAP/speech/recommended.yaml", *sys.argv[1:]]))
