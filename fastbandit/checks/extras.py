"""A clear error for a feature whose optional packages are not installed."""

from importlib.util import find_spec

_PACKAGES = {
    "parquet": ["pyarrow"],
    "study": ["cloudpickle", "filelock", "matplotlib", "pyarrow"],
    "dask": ["distributed"],
}


def require(extra: str) -> None:
    """Raise an ImportError with the install line, unless the extra is there."""
    missing = [package for package in _PACKAGES[extra] if find_spec(package) is None]
    if missing:
        raise ImportError(
            f"this needs {' and '.join(missing)}; in a clone of fastbandit, run: "
            f'pip install ".[{extra}]"'
        )
