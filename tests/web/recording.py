from concurrent.futures import ThreadPoolExecutor

from tests.recorder.rig import store


def record(database_url, *events, time=None):
    # Playwright's event loop holds this thread.
    with ThreadPoolExecutor() as pool:
        pool.submit(store, database_url, *events, time=time).result()
