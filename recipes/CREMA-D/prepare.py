"""Write the manifests for CREMA-D.

Usage: python recipes/CREMA-D/prepare.py --data_folder DIR

The corpus reader is speechbrain_ser/corpora/crema_d.py.
"""

import sys

from speechbrain_ser.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "recipes/CREMA-D/speech/recommended.yaml", *sys.argv[1:]]))
