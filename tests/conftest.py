import sys
from typing import NamedTuple

import pytest
from hypothesis import settings

from fastbandit.cli import application

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class Printed(NamedTuple):
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run a command in an empty folder, and insist on its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        split = [
            part
            for word in words
            for part in (word.split() if isinstance(word, str) else [str(word)])
        ]
        monkeypatch.setattr(sys, "argv", ["fastbandit", *split])
        with pytest.raises(SystemExit) as stop:
            application.run_command()
        printed = Printed(*capsys.readouterr())
        assert stop.value.code in (status if isinstance(status, set) else {status}), printed.err
        return printed

    return run
