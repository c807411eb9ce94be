import os

# The tests' matrices are small, and parallel workers that each start a pool of BLAS threads slow one another down.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
