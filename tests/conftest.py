from tests.support.databases import database, orders, scratch_databases

__all__ = ["database", "orders", "scratch_databases"]
