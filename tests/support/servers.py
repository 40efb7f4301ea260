"""PostgreSQL and Temporal, each on a free loopback port and in a folder of its own."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support.driver import wait_for

PASSWORD = "s3cret-for-tests"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _program(name, advice):
    found = shutil.which(name)
    if not found and name != "temporal" and shutil.which("pg_config"):
        folder = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
        found = shutil.which(name, path=folder)
    if not found:
        raise RuntimeError(f"`{name}` is not on PATH. Install {advice}.")
    return found


class _Server:
    """`with Server() as server:` starts it, and ends it and removes its data afterwards."""

    def __init__(self):
        self.port, self.process = free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix=f"flow-{type(self).__name__.lower()}-"))

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.stop()
        shutil.rmtree(self.folder)

    def _launch(self, command, **options):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, start_new_session=True, **options
            )

        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self._answers()

        wait_for(is_up, 120)

    def stop(self):
        """As in a crash: nothing is flushed, and no client is told."""
        self.process.send_signal(self._CRASH)
        self.process.wait()


class Postgres(_Server):
    _CRASH = signal.SIGQUIT

    def __init__(self):
        super().__init__()
        self._names = itertools.count(1)
        self._as = {"user": "postgres"} if os.geteuid() == 0 else {}  # It refuses to run as root.

    def url(self, database="postgres", password=PASSWORD):
        return f"postgresql://flow:{password}@127.0.0.1:{self.port}/{database}"

    def start(self):
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(PASSWORD)
            for path in (self.folder, self.folder / "password") if self._as else ():
                shutil.chown(path, self._as["user"])
            create = [_program("initdb", "PostgreSQL"), "-D", "data", "-U", "flow", "-E", "UTF8"]
            create += ["--pwfile=password", "--auth=scram-sha-256", "--no-locale", "--no-sync"]
            subprocess.run(create, cwd=self.folder, check=True, capture_output=True, **self._as)
        listen = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._launch([_program("postgres", "PostgreSQL"), "-D", "data", *listen], **self._as)

    def _answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self, options=""):
        """The URL of an empty one."""
        name = f"flow{next(self._names)}"
        sql(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)


class Standby(Postgres):
    """A hot standby that begins as a copy of `primary`."""

    def __init__(self, primary):
        super().__init__()
        if self._as:
            shutil.chown(self.folder, self._as["user"])
        copy = [_program("pg_basebackup", "PostgreSQL"), "-d", primary.url(), "-D", "data"]
        copy += ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run(copy, cwd=self.folder, check=True, capture_output=True, **self._as)


def sql(url, statement, values=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else []


class Temporal(_Server):
    _CRASH = signal.SIGKILL

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def _command(self, *words):
        return [_program("temporal", "the Temporal CLI"), *words]

    @property
    def _env(self):
        return {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}

    def start(self):
        listen = ["--ip", "127.0.0.1", "--port", str(self.port), "--headless"]
        command = self._command("server", "start-dev", *listen, "--db-filename", "temporal.db")
        self._launch(command, env=self._env)

    def _answers(self):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        return self.cli("workflow", "list", check=False).returncode == 0

    def cli(self, *words, check=True):
        command = self._command(*words, "--address", self.address)
        return subprocess.run(command, env=self._env, capture_output=True, text=True, check=check)
