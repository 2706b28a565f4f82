import os

# Otherwise the workers oversubscribe the cores. NumPy reads it at import, and this module precedes conftest.py.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
