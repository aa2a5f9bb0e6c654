"""Each queue as its own documentation sets it up, with handlers that do nothing.

`install(url)` makes the tables. `producer(url)` gives `enqueue(batches)`, which commits each batch.
`work(url)` runs a worker until nothing is left. The statement `EMPTY` removes every job, and
`WAITING` counts them. `FINISHED` counts those that succeeded, and the seconds from the first claim
to the last success, so that no worker's starting or stopping is timed.
"""

BATCH = 100
OWN_WRITE = "INSERT INTO orders DEFAULT VALUES"


def batches(count, size=BATCH):
    orders = [{"order": number, "amount": 1999, "currency": "EUR"} for number in range(count)]
    return [orders[start : start + size] for start in range(0, count, size)]
