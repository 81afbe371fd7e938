"""Serves private instances of the local-bigquery emulator to the tests of one run.

Importing the emulator takes longer than most tests, so this process does that once and forks for each test. A test
connects to the Unix socket and sends a directory. It gets back the loopback port of an empty emulator, which lives as
long as that connection. This process ends with the test runner, or after a while without tests.

usage: bigquery.py SOCKET RUNNER_PID
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import os
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

import duckdb
import uvicorn
from local_bigquery import app
from local_bigquery.catalog import metadata, names, options, tables
from local_bigquery.engine import database, types
from local_bigquery.errors import BigQueryError, not_found
from local_bigquery.jobs import merge, runner, store
from local_bigquery.models import JobStatistics2
from local_bigquery.settings import settings
from local_bigquery.sql import dialect, native, translate
from sqlglot import exp

import billing

IDLE_SECONDS = 30


def open_database() -> duckdb.DuckDBPyConnection:
    """Keeps everything in memory. The emulator's own storage and its geography would download extensions."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; ATTACH ':memory:' AS emulator; ATTACH ':memory:' AS bq")
    connection.execute(database.EMULATOR_SCHEMA)
    native.register(connection)
    for path in dialect.FUNCTIONS:
        if path.stem != "geography":
            connection.execute(dialect.MACRO.sub(r"CREATE MACRO bq.main.\1", path.read_text()))
    return connection


def attach_project(connection: duckdb.DuckDBPyConnection, project: str) -> None:
    connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {database.quote(project)}")
    database._attached.add(project)


def run_merge(cursor: duckdb.DuckDBPyConnection, tree: Any, context: Any) -> Any:
    """Uses DuckDB's MERGE. The emulator's takes ten statements, and aborts the transaction that it is in."""
    context.used.clear()
    tree = tree.copy()
    for rule in translate.STATEMENT_RULES:
        tree = rule(tree, context)
    tree = translate._rewrite(tree, context)
    for update in tree.find_all(exp.Update):
        for assignment in update.expressions:
            assignment.this.set("table", None)
            if assignment.expression.name == "DEFAULT":
                assignment.set("expression", exp.var("DEFAULT"))
    values = {name: context.values[name] for name in context.used}
    target, source, on = (tree.args[part].sql(dialect.DuckDBDialect) for part in ("this", "using", "on"))
    matches = f"FROM {target} JOIN {source} ON {on} GROUP BY {tree.this.alias_or_name}.rowid"
    if cursor.execute(f"SELECT 1 {matches} HAVING count(*) > 1", values).fetchone():
        raise BigQueryError("invalidQuery", "UPDATE/MERGE must match at most one source row for each target row")
    [(count,)] = cursor.execute(tree.sql(dialect.DuckDBDialect), values).fetchall()
    return JobStatistics2(numDmlAffectedRows=str(count))


def keep_records_in_dictionaries() -> None:
    """The emulator keeps jobs and metadata in DuckDB, where they take most of a small statement's time."""
    jobs: dict[tuple[str, str], Any] = {}
    resources: dict[type, dict[tuple[str, ...], Any]] = collections.defaultdict(dict)

    def save_job(job: Any) -> Any:
        jobs[job.jobReference.projectId, job.jobReference.jobId] = job
        return job

    def save(resource: Any, *keys: str) -> Any:
        resources[type(resource)][keys] = resource
        return resource

    def under(model: type, keys: tuple[str, ...]) -> list[tuple[tuple[str, ...], Any]]:
        return [item for item in list(resources[model].items()) if item[0][: len(keys)] == keys]

    def delete(model: type, *keys: str) -> None:
        for found, _ in under(model, keys):
            del resources[model][found]

    store.save, store.load = save_job, lambda project, job: jobs.get((project, job))
    store.list_ = lambda _project, _states, parent, *_: [
        job for job in list(jobs.values()) if job.statistics.parentJobId == parent
    ]
    metadata.save, metadata.delete = save, delete
    metadata.list_ = lambda model, *keys: [resource for _, resource in under(model, keys)]


def avoid_catalog_scans() -> None:
    """Each mention of a table scans DuckDB's whole catalog several times."""
    scan = database.objects
    seen: set[tuple[str, str, str]] = set()

    def objects(project: str, dataset: str, table: str | None = None) -> Any:
        if table is not None and (project, dataset, table) in seen:
            with contextlib.suppress(duckdb.CatalogException):
                [(count,)] = database.fetch(f"SELECT count(*) FROM {database.quote(project, dataset, table)}")
                return [(table, "TABLE", count)]
            seen.discard((project, dataset, table))
        found = scan(project, dataset, table)
        seen.update((project, dataset, name) for name, kind, _ in found if kind == "TABLE")
        return found

    def columns(project: str, dataset: str, table: str) -> Any:
        try:
            described = database.fetch(f"DESCRIBE {tables.name(project, dataset, table)}")
        except duckdb.CatalogException:
            raise not_found("Table", f"{project}:{dataset}.{table}") from None
        with database.cursor() as cursor:
            return [types.field(name, cursor.sqltype(ty), nulls == "NO") for name, ty, nulls, *_ in described]

    database.objects, tables.columns = objects, columns
    unused = ("ingestion_time", "row_access_policies")
    translate.STATEMENT_RULES[:] = [rule for rule in translate.STATEMENT_RULES if rule.__name__ not in unused]


def is_number_mode(node: Any) -> bool:
    return isinstance(node, exp.Kwarg) and node.name == "wide_number_mode"


def rename_if_exists(tree: Any, context: Any) -> Any:
    """DuckDB has no RENAME COLUMN IF EXISTS."""
    action = tree.find(exp.RenameColumn)
    if action is None or not action.args.get("exists"):
        return tree
    action.set("exists", False)
    found = tables.columns(*names.reference(tree.this, context.project_id, context.dataset_id))
    return tree if any(column.name.lower() == action.this.name.lower() for column in found) else exp.select("1")


def without_collation(node: Any, _: Any) -> Any:
    """It has no collations to remove."""
    return node.this if isinstance(node, exp.Collate) and not node.expression.name else node


def adapt() -> None:
    database._attach = attach_project
    merge.run = run_merge
    # BigQuery's transactions conflict by table, and DuckDB's only by cell, so here they take turns.
    runner._executor = concurrent.futures.ThreadPoolExecutor(max_workers=1)
    keep_records_in_dictionaries()
    avoid_catalog_scans()
    billing.install()
    translate.NODE_RULES.insert(0, without_collation)
    translate.STATEMENT_RULES.insert(0, rename_if_exists)
    # It can neither lift a table's expiry nor read a named argument of PARSE_JSON.
    expiry = options.TABLE_OPTIONS["expiration_timestamp"]
    options.TABLE_OPTIONS["expiration_timestamp"] = dataclasses.replace(
        expiry, parse=lambda node, evaluate: None if isinstance(node, exp.Null) else expiry.parse(node, evaluate)
    )
    translate.NODE_RULES.insert(0, lambda node, _: node.expression if is_number_mode(node) else node)
    # DuckDB would search the disk for it at every parameter.
    sys.modules["pandas"] = None  # type: ignore[assignment]


def serve(test: socket.socket) -> NoReturn:
    """Runs in a fork, until the test hangs up."""
    lines = test.makefile()
    settings.data_dir = Path(lines.readline().rstrip("\n"))
    with (settings.data_dir / "log").open("a") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    try:
        connection = open_database()
        database._connect = lambda: connection
        attach_project(connection, settings.default_project_id)
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", timeout_keep_alive=3600))
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        test.sendall(f"{listener.getsockname()[1]}\n".encode())
        lines.read()
    except Exception:  # noqa: BLE001
        traceback.print_exc()
    os._exit(0)


def is_alive(pid: int) -> bool:
    return Path(f"/proc/{pid}").exists()


def main(path: Path, parent: int) -> None:
    adapt()
    translate.parse("SELECT 1")
    # A fork has no threads but its own, so nothing that it uses may have started any.
    duckdb.default_connection().close()
    forks: set[int] = set()
    busy_at = time.monotonic()
    path.unlink(missing_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as door:
        door.settimeout(0.1)
        while is_alive(parent) and time.monotonic() < busy_at + IDLE_SECONDS:
            with contextlib.suppress(TimeoutError), door.accept()[0] as test:
                if (fork := os.fork()) == 0:
                    door.close()
                    serve(test)
                forks.add(fork)
            forks = {fork for fork in forks if os.waitpid(fork, os.WNOHANG)[0] == 0}
            if forks:
                busy_at = time.monotonic()
        path.unlink()
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
