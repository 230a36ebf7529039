"""How large a table may be. Each limit is checked before the memory is taken."""

MOST_CELLS = 5 * 10**8
MOST_UNPACKED_BYTES = 10**9

_FEW_CELLS = 10**6
_MOST_CELLS_FOR_EACH_FILLED = 100


def check_cells(
    name: str, rows: int, columns: int, filled: int | None = None, fix: str = ""
) -> None:
    """Refuse a table with too many cells, or a large one of which almost none is `filled`."""
    cells, size = rows * columns, f"{name} has {rows:,} rows and {columns:,} columns"
    if filled is not None and cells > max(_FEW_CELLS, _MOST_CELLS_FOR_EACH_FILLED * filled):
        raise ValueError(f"{size}, but only {filled:,} of those cells are filled; {fix}")
    if cells > MOST_CELLS:
        raise ValueError(
            f"{size}, and a table may have at most {MOST_CELLS:,} cells; leave out the columns "
            "that are not needed, or add up each arm's rows first"
        )


def check_unpacked_size(name: str, size: int) -> None:
    """Refuse a compressed file that unpacks to too many bytes."""
    if size > MOST_UNPACKED_BYTES:
        raise ValueError(
            f"{name} unpacks to more than {MOST_UNPACKED_BYTES:,} bytes, the most for a compressed "
            "table; if it really is one table, give it as a plain CSV file or as Parquet"
        )
