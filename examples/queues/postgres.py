"""A schema of its own for each adapter that needs PostgreSQL."""

import os
import secrets

import psycopg

URL = os.environ.get("DURASPEC_TEST_POSTGRES", "postgresql://postgres@127.0.0.1:5432/test")


class Schema:
    def __init__(self) -> None:
        self.name = f"queue_{secrets.token_hex(6)}"
        self.options = f"-csearch_path={self.name}"
        self._connection = psycopg.connect(URL, options=self.options, autocommit=True)
        self.execute = self._connection.execute
        self.execute(f"CREATE SCHEMA {self.name}")

    def drop(self) -> None:
        with self._connection:
            self.execute(f"DROP SCHEMA {self.name} CASCADE")
