"""Lets `python -m fastbandit` stand for the `fastbandit` command."""

from fastbandit.cli import main

if __name__ == "__main__":
    main()
