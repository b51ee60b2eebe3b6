"""A private PostgreSQL server on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.harness import free_port, need


class Postgres:
    def __init__(self, durable=False):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.bin = need(found, "a PostgreSQL server, from the Debian package postgresql")[-1].parent
        self.port = free_port()
        self.durable = durable
        self.folder = Path(tempfile.mkdtemp(prefix="filterd-postgres-"))
        self.user = "postgres" if os.geteuid() == 0 else None
        self.numbers = itertools.count()
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--no-sync", "-Atrust", "-Ufilterd", "-EUTF8", "--locale=C.UTF-8")

    def _run(self, program, *words, check=True):
        command = [self.bin / program, "-D", self.folder / "data", *words]
        subprocess.run(command, user=self.user, cwd="/", check=check, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -N 200 {'' if self.durable else '-F'}"
        self._run("pg_ctl", "-l", self.folder / "log", "-o", options, "start")

    def stop(self):
        """As in a crash: no checkpoint, and no word to the clients."""
        self._run("pg_ctl", "-m", "immediate", "stop", check=False)

    @property
    def pid(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers."""
        processes = [psutil.Process(self.pid), *psutil.Process(self.pid).children()]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        try:
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def url(self, name):
        return f"postgresql://filterd@127.0.0.1:{self.port}/{name}"

    def database(self):
        """Make an empty database, and return its URL."""
        name = f"site{next(self.numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
