"""The history of a fleet in ClickHouse, which any number of services write to and read."""

from tensorhop_app.history.clickhouse.store import ClickHouseStore

__all__ = ["ClickHouseStore"]
