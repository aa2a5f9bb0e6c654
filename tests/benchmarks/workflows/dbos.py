"""DBOS, with workflows called directly from several threads, which spares it its queue."""

from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

THREADS = 8

EMPTY = "TRUNCATE dbos.workflow_status CASCADE"
FINISHED = """
    SELECT count(*), (max(updated_at) - min(created_at)) / 1000.0
    FROM dbos.workflow_status WHERE status = 'SUCCESS'
"""


@DBOS.step()
def _step(given):
    return {"done": given["order"]}


@DBOS.workflow()
def _order(given):
    for _ in range(3):
        _step(given)


def work(url, count):
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(_order, ({"order": number} for number in range(count))))
    finally:
        DBOS.destroy()
