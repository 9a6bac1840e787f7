"""Compiles the kernels. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("RETRACE_CHECKED") == "1"

kernels = [
    Extension(
        f"pg_retrace.core.kernels.{path.stem}",
        [str(path)],
        # No -march=native or -ffast-math: the wheel is portable, and NaN marks a missing value.
        extra_compile_args=["-O3", "-fno-math-errno", "-g0"],
    )
    for path in sorted(Path("pyfuncs/pg_retrace/core/kernels").glob("*.py"))
    if path.stem != "__init__"
]

setup(
    ext_modules=cythonize(
        kernels,
        build_dir="build/checked" if CHECKED else "build/fast",
        include_path=["pyfuncs"],
        compiler_directives={
            "language_level": 3,
            "cdivision": True,
            "wraparound": False,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
