"""A small store for any machine, one JSON document a key, to plant faults of durability in."""

import json
import sqlite3

from duraspec.wire import machine_codec, machine_named


class DocumentStore:
    """Faithful: each command is one transaction on a SQLite file that processes share."""

    features = ("*", "restart", "concurrent")

    def __init__(self, folder, machine="outbox_store"):
        machine = machine_named(machine) if isinstance(machine, str) else machine
        self.machines = {machine.name: {"levels": ["store"], "features": list(self.features)}}
        self.wire = machine_codec(machine)
        self.db = sqlite3.connect(f"{folder}/store.db", isolation_level=None, timeout=60)
        self.db.execute("PRAGMA synchronous = OFF")  # a killed process loses nothing by it
        self.db.execute("CREATE TABLE IF NOT EXISTS states (key PRIMARY KEY, state)")

    def reset(self):
        self.db.execute("DELETE FROM states")

    def read(self, machine, key):
        row = self.db.execute("SELECT state FROM states WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def apply(self, machine, key, command):
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            return self.step_and_write(machine, key, command)

    def step_and_write(self, machine, key, command):
        reply = self.wire.step(self.read(machine, key), command)
        if reply["ok"]:
            self.write(key, reply.pop("state"))
        return reply

    def write(self, key, state):
        self.db.execute("REPLACE INTO states VALUES (?, ?)", [key, json.dumps(state)])

    def close(self):
        self.db.close()
