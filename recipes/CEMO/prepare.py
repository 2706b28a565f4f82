"""Write the manifests for CEMO.

Usage: python recipes/CEMO/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/cemo/reader.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/CEMO/speech/recommended.yaml", *sys.argv[1:]]))
