"""Compiles the kernels. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("RETRACE_CHECKED") == "1"
PACKAGE = Path("pyfuncs/pg_retrace")
KERNEL_MARK = "# cython:"  # a kernel is a module that starts with it
# Cython generates this module for the support code that would otherwise be compiled into every kernel.
SHARED = PACKAGE / "core" / "_shared.c"


def extension(source: Path) -> Extension:
    # No -march=native or -ffast-math: the wheel is portable, and NaN marks a missing value.
    flags = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-g0"]
    name = ".".join(source.relative_to(PACKAGE.parent).with_suffix("").parts)
    return Extension(name, [str(source)], extra_compile_args=flags)


sources = [
    SHARED,
    *(path for path in sorted(PACKAGE.rglob("*.py")) if path.read_text().startswith(KERNEL_MARK)),
]
if os.environ.get("RETRACE_SKIP_KERNELS"):  # The Makefile compiles them in a step of its own.
    sources = []

setup(
    ext_modules=cythonize(
        [extension(source) for source in sources],
        shared_utility_qualified_name=extension(SHARED).name,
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
