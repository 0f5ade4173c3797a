-- tensorhop's tables for a ClickHouse cluster, on which every server holds all of the data. Run this before the first
-- service starts: clickhouse-client --multiquery < cluster.sql
-- It needs ClickHouse Keeper, and the macros {cluster} and {replica}; {replica} must differ on every server.
-- These are the statements of app/tensorhop_app/history/clickhouse/schema.py, which says what the tables hold.

CREATE DATABASE IF NOT EXISTS tensorhop ON CLUSTER '{cluster}';

CREATE TABLE IF NOT EXISTS tensorhop.totals ON CLUSTER '{cluster}'
(source UInt64, length_s UInt32, start_s UInt32, kind UInt64, model UInt64, key UInt64, version UInt64, count Float64, total Float64, day Date, expires DateTime)
ENGINE = ReplicatedSummingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}', (count, total))
PARTITION BY day
ORDER BY (source, length_s, start_s, kind, model, key, version)
TTL expires
SETTINGS index_granularity = 2048, replicated_deduplication_window = 100000, replicated_deduplication_window_seconds = 7200;

CREATE TABLE IF NOT EXISTS tensorhop.keys ON CLUSTER '{cluster}'
(key UInt64, text String, expires DateTime)
ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}', expires)
ORDER BY (key)
TTL expires
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS tensorhop.sources ON CLUSTER '{cluster}'
(name String, first_ns Int64, last_ns Int64, models UInt64, cited UInt64, summary String, state String, expires DateTime)
ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}', last_ns)
ORDER BY (name, first_ns)
TTL expires
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS tensorhop.documents ON CLUSTER '{cluster}'
(number UInt64, body String CODEC(ZSTD), expires DateTime)
ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}', expires)
ORDER BY (number)
TTL expires
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS tensorhop.loads ON CLUSTER '{cluster}'
(at_s Int64, source String, model String, version String, config String, code String, event String, shift_s Int64, expires DateTime)
ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}')
ORDER BY (model, version, config, code, shift_s, at_s, source, event)
TTL expires
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS tensorhop.sightings ON CLUSTER '{cluster}'
(key UInt64, source String, first_s Int64, last_s Int64, examples String, written_ns Int64, expires DateTime)
ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}', written_ns)
ORDER BY (key, source, first_s)
TTL expires
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS tensorhop.cursors ON CLUSTER '{cluster}'
(process_id String, state String, written_ns Int64, expires DateTime)
ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}', written_ns)
ORDER BY (process_id)
TTL expires
SETTINGS index_granularity = 2048;

CREATE TABLE IF NOT EXISTS tensorhop.traces ON CLUSTER '{cluster}'
(id String, received_ns Int64, source String, request_id String, duration_ns Int64, round_trip Bool, error Bool, models Map(String, String), model_ns Map(String, Int64), row String CODEC(ZSTD), view String CODEC(ZSTD), written_ns Int64, expires DateTime, INDEX by_id id TYPE bloom_filter(0.001) GRANULARITY 1)
ENGINE = ReplicatedReplacingMergeTree('/clickhouse/tables/{database}/{table}', '{replica}', written_ns)
PARTITION BY toDate(expires)
ORDER BY (received_ns, id)
TTL expires
SETTINGS index_granularity = 2048;

CREATE VIEW IF NOT EXISTS tensorhop.schema_version ON CLUSTER '{cluster}' AS SELECT 1 AS version;
