"""All that knows PostgreSQL, its byte layouts and `plpy`: it moves columns between SQL and the core."""

import os

# Read when numpy loads. A backend is one of many processes, and must not start a thread for every core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
