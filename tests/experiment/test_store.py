import os
import sqlite3
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import pytest

import fastbandit as fb
from fastbandit.experiment.store import uri_of
from tests.helpers import python

N = 2000
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


@pytest.fixture
def path(tmp_path):
    fb.Experiment.create(
        tmp_path / "e.db", fb.SequentialHalving(budget=10**12), N, rng=0, binary=True
    )
    return tmp_path / "e.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


@posix
@pytest.mark.slow
def test_killed_200_times_it_has_every_acknowledged_batch_and_no_half_one(path):
    code = """
import itertools, os, random, sqlite3, sys, time, numpy as np, fastbandit as fb
random.seed(0)
def die():
    if os.path.exists(sys.argv[1] + "-journal"):
        os.kill(os.getpid(), 9)
acknowledged, torn, everyone = set(), 0, np.arange(2000)
for life in range(200):
    experiment = fb.Experiment.open(sys.argv[1])
    progress, owed = experiment.progress(), experiment.ask()
    assert acknowledged <= set(progress.labels)
    assert progress.pulls == 2000 * len(progress.labels) and np.ptp(owed.pulls) == 0
    heard, say = os.pipe()
    last = random.randrange(1000)
    if (child := os.fork()) == 0:
        if life % 2:  # It dies inside a transaction, however quick the disk is.
            steps = itertools.count()
            def connect(*arguments, connect=sqlite3.connect, **options):
                connection = connect(*arguments, **options)
                connection.execute("PRAGMA cache_size = 1")  # Changes reach the file early.
                connection.set_progress_handler(lambda: next(steps) > last and die(), 1)
                return connection
            sqlite3.connect = connect
        for batch in itertools.count():
            label = f"{life}.{batch}"
            experiment.tell(round=1, arms=everyone, pulls=1, sums=everyone % 2, label=label)
            os.write(say, f"{label} ".encode())
    os.close(say)
    first = os.read(heard, 100)
    if life % 2 == 0:  # It dies at any moment.
        time.sleep(random.uniform(0, 0.01))
        os.kill(child, 9)
    os.waitpid(child, 0)
    acknowledged.update((first + os.read(heard, 1 << 16)).decode().split())
    os.close(heard)
    torn += os.path.exists(sys.argv[1] + "-journal")
print(torn)
"""
    assert int(python(code, path)) >= 100


@posix
@pytest.mark.slow
def test_two_processes_telling_at_once_lose_nothing(path):
    code = """
import os, sys, fastbandit as fb
experiment = fb.Experiment.open(sys.argv[1])
child = os.fork()
for batch in range(150):
    experiment.tell(round=1, arms=[batch], pulls=1, sums=[1])
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) if child else 0)
"""
    python(code, path)
    progress = fb.Experiment.open(path).progress()
    assert (progress.pulls, len(set(progress.labels))) == (300, 300)


@posix
@pytest.mark.slow
def test_a_full_disk_gives_an_error_and_leaves_the_file_good(path):
    code = """
import os, resource, sys, numpy as np, fastbandit as fb
experiment = fb.Experiment.open(sys.argv[1])
batch = dict(round=1, arms=np.arange(2000), pulls=10**9, sums=np.arange(2000))
experiment.tell(**batch)
room = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(sys.argv[1]), room[1]))
for call in (lambda: experiment.tell(**batch, label="more"), experiment.advance):
    try:
        call()
    except OSError as error:
        print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, room)
experiment.advance()
"""
    assert python(code, path).count("nothing was changed") == 2
    progress = fb.Experiment.open(path).progress()
    assert (progress.round, progress.pulls) == (2, N * 10**9)


def test_create_never_overwrites_and_open_never_creates(path):
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="exists already"):
        fb.Experiment.create(path, fb.SequentialHalving(budget=100), 2, binary=True)
    with pytest.raises(FileNotFoundError):
        fb.Experiment.open(path.with_name("other.db"))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("name,mean\n" * 100), "not a fastbandit experiment"),
        (lambda path: path.write_bytes(b""), "not a fastbandit experiment"),
        (lambda path: sql(path, "PRAGMA application_id = 0"), "not a fastbandit experiment"),
        (lambda path: sql(path, "PRAGMA user_version = 6"), "newer fastbandit"),
        (lambda path: path.write_bytes(path.read_bytes()[:30_000]), "damaged"),
        (lambda path: sql(path, "UPDATE records SET arrays = zeroblob(24250)"), "damaged"),
        (lambda path: sql(path, "UPDATE settings SET content = '{}'"), "damaged"),
        (
            lambda path: sql(path, "CREATE TRIGGER t AFTER INSERT ON batches BEGIN SELECT 1; END"),
            "damaged",
        ),
    ],
)
def test_a_foreign_damaged_or_newer_file_is_refused(path, spoil, message):
    spoil(path)
    with pytest.raises(ValueError, match=message):
        fb.Experiment.open(path)


def test_a_lost_round_is_noticed(path):
    fb.Experiment.open(path).advance(force=True)
    sql(path, "DELETE FROM records WHERE about LIKE '%forced%'")
    with pytest.raises(ValueError, match="a record is missing"):
        fb.Experiment.open(path)


@pytest.mark.slow
def test_no_flipped_byte_is_misread(tmp_path):
    path = tmp_path / "e.db"
    experiment = fb.Experiment.create(
        path, fb.SequentialHalving(budget=600), ["a", "b", "c"], rng=0, binary=True
    )
    experiment.tell(round=1, arms=[0, 1, 2], pulls=100, sums=[9, 5, 7])
    experiment.advance()
    experiment.tell(round=2, arms=[0], pulls=50, sums=[4])
    sound, expected, refused = path.read_bytes(), experiment.progress().to_dict(), 0
    for at in np.flatnonzero(np.frombuffer(sound, np.uint8)).tolist():
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        try:
            assert fb.Experiment.open(path).progress().to_dict() == expected, at
        except (ValueError, OSError):
            refused += 1
    assert refused > 1000


@posix
@pytest.mark.slow
def test_killed_at_every_statement_each_write_is_whole_or_absent(tmp_path):
    """Creating, and migrating a file of format 1 on the way to each kind of write."""
    code = """
import itertools, os, shutil, sys, fastbandit as fb
from fastbandit.experiment.store import Store
from fastbandit.cli.application import app
os.chdir(sys.argv[1])
open("log.csv", "w").write("arm,reward\\nb,1\\n")
execute, kills = Store.execute, 0

def state():
    return fb.Experiment.open("e.db").progress().to_dict()

def copied():
    shutil.copy(sys.argv[2], "e.db")
    before = state()
    shutil.copy(sys.argv[2], "e.db")  # Reading has migrated it.
    return before

def command(words):
    app(["experiment", *words.split()], standalone_mode=False)

create = "create e.db --binary --arms 3 --algorithm racing --epsilon 0.1 --delta 0.1 --seed 0"
tell = "tell e.db log.csv --new-rows"
for words in [create, "withdraw e.db a", "stop e.db", tell, "advance e.db --force"]:
    def prepare():
        os.remove("e.db") if os.path.exists("e.db") else None
        return None if words == create else copied()
    prepare(), command(words)
    after = state()
    for last in itertools.count():
        before, writes = prepare(), itertools.count()
        if (child := os.fork()) == 0:
            def dying(self, statement, *values):
                execute(self, "PRAGMA cache_size = 1")  # Changes reach the file before the end.
                cursor = execute(self, statement, *values)
                writing = {"INSERT", "CREATE", "DELETE", "DROP", "COMMIT"}
                if statement.split()[0] in writing and next(writes) == last:
                    os._exit(9)
                return cursor
            Store.execute = dying
            command(words), os._exit(0)
        if os.wait()[1] == 0:
            break
        kills += 1
        if before is None:
            try:
                command(words)
            except FileExistsError:
                pass
        assert state() in (before, after)
print(kills)
"""
    sample = Path(__file__).parent / "samples/log.v1.db"
    assert int(python(code, tmp_path, sample).split()[-1]) > 30


@posix
@pytest.mark.slow
def test_ctrl_c_ends_the_wait_for_the_lock(path):
    code = """
import signal, sqlite3, sys, fastbandit as fb
experiment, other = fb.Experiment.open(sys.argv[1]), sqlite3.connect(sys.argv[1])
other.execute("BEGIN EXCLUSIVE")
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    experiment.advance(force=True)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert "interrupted" in python(code, path)


@pytest.mark.parametrize(
    ("place", "uri"),
    [
        (PureWindowsPath(r"\\server\share\a b.db"), "file:////server/share/a%20b.db"),
        (PureWindowsPath(r"C:\x\e#1.db"), "file:///C:/x/e%231.db"),
        (PurePosixPath("/x/é?.db"), "file:///x/%C3%A9%3F.db"),
    ],
)
def test_no_uri_has_an_authority(place, uri):
    assert uri_of(place) == uri
