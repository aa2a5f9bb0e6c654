"""A small broker and its worker, as programs, with one planted fault at a time.

A lease lasts as long as its connection, so that no verdict on the sound queue depends on time.
"""

import json
import os
import signal
import socket
import sys
import threading
import time

ATTEMPTS, FETCH_SECONDS = 3, 0.2
LAZY = "recovers_only_at_start"
LATE, LATE_SECONDS = "recovers_late", 9


class Broker:
    def __init__(self, folder):
        self.changed, self.jobs = threading.Condition(), {}
        self.journal = open(f"{folder}/journal", "a+", buffering=1)  # noqa: PTH123, SIM115
        self.journal.seek(0)
        self.jobs = {job["id"]: job for job in map(json.loads, self.journal)}
        with self.changed:
            self.release(lambda job: True)

    def write(self, job, **changes):
        job.update(changes)
        if job["fault"] != "forgets_at_restart":
            print(json.dumps(job), file=self.journal)
        self.changed.notify_all()

    def release(self, is_meant):
        for job in self.jobs.values():
            if job["state"] == "held" and is_meant(job):
                tries = job["tries"] - (job["fault"] == "forgives_crashes")
                is_spent = tries >= ATTEMPTS or job["fault"] == "buries_at_a_crash"
                self.write(job, state="dead" if is_spent else "waiting", tries=tries)

    def serve(self, connection, holder):
        with connection, connection.makefile("rw") as stream:
            try:
                for line in stream:
                    verb, *arguments = json.loads(line)
                    with self.changed:
                        reply = getattr(self, verb)(holder, *arguments)
                    print(json.dumps(reply), file=stream, flush=True)
            except OSError:
                pass
            finally:
                with self.changed:
                    if (holder, LATE) in ((it["holder"], it["fault"]) for it in self.jobs.values()):
                        self.changed.wait_for(lambda: False, LATE_SECONDS)
                    self.release(lambda it: it["holder"] == holder and it["fault"] != LAZY)

    def hello(self, _, queue):
        """With that fault, a job comes back at the second start of a worker after its fetch."""
        if any((job["queue"], job["fault"]) == (queue, LAZY) for job in self.jobs.values()):
            # A killed worker's last fetch must be over, or it would strand the job again.
            self.changed.wait_for(lambda: False, 2 * FETCH_SECONDS)
        self.release(
            lambda job: (job["queue"], job["fault"], job.get("old")) == (queue, LAZY, True)
        )
        for job in self.jobs.values():
            job["old"] = job.get("old") or (job["queue"], job["state"]) == (queue, "held")

    def put(self, _, queue, fault, payload):
        name = f"{payload}-{len(self.jobs)}" if fault == "resends_blindly" else payload
        job = {"id": name, "queue": queue, "fault": fault, "state": "waiting", "holder": None}
        self.write(self.jobs.setdefault(name, {**job, "tries": 0}))
        return name

    def get(self, holder, queue, most):
        def due():
            own = (job for job in self.jobs.values() if job["queue"] == queue)
            shared = (("held", "shares_held_jobs"),)
            return [
                it for it in own if it["state"] == "waiting" or (it["state"], it["fault"]) in shared
            ]

        self.changed.wait_for(lambda: len(due()) >= most, FETCH_SECONDS)
        jobs = due()[:most]
        for job in jobs:
            state = "gone" if job["fault"] == "deletes_at_fetch" else "held"
            self.write(job, state=state, holder=holder, tries=job["tries"] + 1)
        return [job["id"] for job in jobs]

    def settle(self, holder, name, outcome):
        job = self.jobs.get(name)
        if job and (
            (job["state"], job["holder"]) == ("held", holder) or job["fault"] == "unfenced"
        ):
            is_spent = job["tries"] >= ATTEMPTS + (job["fault"] == "one_attempt_too_many")
            self.write(job, state="dead" if outcome == "waiting" and is_spent else outcome)

    def revive(self, _, name):
        self.write(self.jobs[name], state="waiting")

    def state(self, _, name):
        return self.jobs.get(name, {}).get("state", "gone")


def broker(port, folder):
    state = Broker(folder)
    with socket.create_server(("127.0.0.1", int(port)), backlog=128) as server:
        print(server.getsockname()[1], flush=True)
        while True:
            arguments = server.accept()[0], os.urandom(8).hex()
            threading.Thread(target=state.serve, args=arguments, daemon=True).start()


class Client:
    def __init__(self, url):
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
            self.stream = connection.makefile("rwb", 0)

    def __call__(self, *request):
        self.stream.write(json.dumps(request).encode() + b"\n")
        if not (line := self.stream.readline()):
            raise ConnectionError("the broker has gone")
        return json.loads(line)


def handle(payload):
    """Returns the error's text, if there is one."""
    port = int(os.environ["DURASPEC_HANDLER"].rpartition(":")[2].rstrip("/"))
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(
            f"POST / HTTP/1.1\r\nContent-Length: {len(payload)}\r\n\r\n{payload}".encode()
        )
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return None if b" 200 " in head else body.decode()


class Worker:
    def __init__(self, url, queue, fault):
        self.url, self.queue, self.fault = url, queue, fault
        self.is_stopping, self.job, self.report, self.connections = False, None, None, 0

    def run(self):
        signal.signal(signal.SIGTERM, self.stop)
        if self.fault == "leaves_a_child" and os.fork() == 0:
            os.setsid()
            os._exit(0) if os.fork() else time.sleep(600)
        while not self.is_stopping:
            try:
                self.work()
            except OSError:
                if self.fault == "exits":
                    raise
                time.sleep(0.05)

    def work(self):
        self.ask = Client(self.url)
        self.connections += 1
        if self.connections == 1:
            self.ask("hello", self.queue)
        if (self.fault, self.connections) in (("deaf", 2), ("deaf_in_the_end", 9)):
            time.sleep(600)
        if self.report:
            self.ask(*self.report)
        while not self.is_stopping:
            for job in self.ask("get", self.queue, 9 if self.fault == "charges_a_batch" else 1):
                self.job = job
                self.settle(handle(job))

    def settle(self, error):
        if error and self.fault == "logs_in_ascii":
            error.encode("ascii")
        if error and self.fault.endswith("after_a_heartbeat"):
            self.ask("state", "heartbeat")
        if error and self.fault.startswith("retries_in_two_steps"):
            self.ask("settle", self.job, "gone")
            self.ask("revive", self.job)
            return
        if error and self.fault == "retries_by_a_copy":  # Sound, as long as requests arrive.
            copy = "put", self.queue, "", f"{self.job}-again"
            Client(self.url).stream.write(json.dumps(copy).encode() + b"\n")
            self.ask("settle", self.job, "gone")
            return
        self.report = "settle", self.job, "waiting" if error else "done"
        self.ask(*self.report)
        self.report = None

    def stop(self, *_):
        self.is_stopping = True
        if self.fault == "discards_at_sigterm":
            self.ask("settle", self.job, "gone")
            os._exit(0)


if __name__ == "__main__":
    broker(*sys.argv[2:]) if sys.argv[1] == "broker" else Worker(*sys.argv[2:]).run()
