from contextlib import closing

import pytest

from berth.store.database import BlockingDatabase
from berth.store.source import PostgresSource


@pytest.fixture
def source(database_url):
    with closing(BlockingDatabase(database_url)) as database:
        yield PostgresSource(database)
