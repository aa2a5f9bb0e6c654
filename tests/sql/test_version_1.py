"""A database that the first release wrote opens whole, and every store carries on in it."""

import pytest
from sqlalchemy import inspect

from tests.sql.freeze import STORES, thaw
from tests.support.databases import KINDS, without_tables


@pytest.fixture(scope="module", params=KINDS)
def old_database(request, tmp_path_factory):
    with without_tables(request.param, tmp_path_factory.mktemp("version_1")) as database:
        thaw(database)
        assert database.schema_version() == 1
        database.upgrade()
        yield database


@pytest.mark.parametrize("store", STORES)
def test_each_store_finds_its_records(old_database, store):
    STORES[store].check(old_database)


def test_migrations_bring_it_every_column_and_index_that_the_code_expects(old_database):
    found = inspect(old_database.engine)
    for name, table in old_database._backend.schema.metadata.tables.items():
        columns = {each["name"]: each["nullable"] for each in found.get_columns(name)}
        assert columns == {each.name: each.nullable for each in table.columns}, name
        indexes = {each["name"]: each["column_names"] for each in found.get_indexes(name)}
        for index in table.indexes:
            assert indexes.get(index.name) == index.columns.keys(), index.name
