"""A model of BigQuery's on-demand bill, for a dataset that has the label `scale`. Each row then stands for so many.

From Google's pages on pricing, on DML and on clustered tables:

- A statement is billed for the columns that it reads, by the logical size of their types.
- One that updates or deletes is billed besides for all columns of what it scans of its table.
- Constant conditions on the partitioning and clustering columns leave out partitions and blocks.
- Each table that it reads costs at least 10 MB, and so does the statement. Loads, DDL and TRUNCATE are free.
- A script is billed for its statements, also for those before an error.

Google doesn't publish the size of a block. It is taken to be 64 MB, and a table to be fully clustered at all times.
"""

import math
from typing import Any

import duckdb
from local_bigquery.catalog import metadata, tables
from local_bigquery.engine import database
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import query, runner
from local_bigquery.models import Dataset
from local_bigquery.sql import dialect, translate
from sqlglot import exp

MB = 1 << 20
MINIMUM = 10 * MB
BLOCK = 64 * MB
FIXED_SIZES = {"BOOLEAN": 1, "NUMERIC": 16, "BIGNUMERIC": 32}

# The bills of the running job's statements. Jobs take turns.
running: list[int] = []


def scale_of(table: exp.Table) -> int:
    dataset = metadata.load(Dataset, table.catalog, table.db)
    return int(dataset.labels.get("scale", 0)) if dataset and dataset.labels else 0


def size_of(field: Any) -> str:
    """The SQL for the logical bytes of a column's value."""
    name = database.quote(field.name)
    if field.mode == "REPEATED":
        size = f"2 * len({name}) + strlen(array_to_string({name}, ''))"
    elif field.type in ("STRING", "JSON"):
        size = f"2 + strlen({name}::VARCHAR)"
    elif field.type == "BYTES":
        size = f"2 + octet_length({name})"
    else:
        size = str(FIXED_SIZES.get(field.type, 8))
    return f"if({name} IS NULL, 0, {size})"


def may_match(condition: Any, alias: str, columns: list[str], context: Any) -> str:
    """The SQL for whether a block with the least and greatest values of `columns` can have a row that meets `condition`."""
    node = condition.unnest()
    if isinstance(node, exp.And | exp.Or):
        sides = (may_match(side, alias, columns, context) for side in (node.left, node.right))
        return "(" + f" {node.key} ".join(sides) + ")"
    ends: dict[type, tuple[str | None, str | None]] = {
        exp.Between: ("low", "high"),
        exp.EQ: ("expression", "expression"),
        exp.GTE: ("expression", None),
    }
    column = node.args.get("this")
    if type(node) not in ends or not isinstance(column, exp.Column):
        return "true"
    if column.table != alias or column.name not in columns or len(list(node.find_all(exp.Column))) > 1:
        return "true"
    index = columns.index(column.name)
    tests = zip(ends[type(node)], (f"greatest{index} >=", f"least{index} <="), strict=True)
    return " AND ".join(
        f"{test} {translate._rewrite(node.args[end].copy(), context).sql(dialect.DuckDBDialect)}"
        for end, test in tests
        if end
    )


def columns_read(scope: Any, alias: str, statement: Any) -> set[str]:
    """Of a subquery that only passes columns on, just those count that are used."""
    if isinstance(scope.parent, exp.Subquery) and all(isinstance(it, exp.Column) for it in scope.expressions):
        used = [it for it in statement.find_all(exp.Column) if it.table == scope.parent.alias]
        used += scope.args["where"].find_all(exp.Column)
    else:
        used = [it for it in scope.find_all(exp.Column) if it.table == alias and not is_set(it)]
        used = [it for it in used if it.find_ancestor(exp.Select, exp.Merge, exp.Delete) is scope]
    return {it.name.lower() for it in used}


def is_set(column: Any) -> bool:
    return column.arg_key == "this" and isinstance(column.parent.parent, exp.Update)


def scanned(cursor: duckdb.DuckDBPyConnection, table: exp.Table, statement: Any, context: Any) -> int:
    scope = table.find_ancestor(exp.Select, exp.Merge, exp.Delete)
    if not table.alias or scope is None:
        return 0
    resource = tables.load(table.catalog, table.db, table.name)
    scale = 1 if table.name.startswith("_datasync_") else scale_of(table)
    clustering = list(resource.clustering.fields) if resource.clustering else []
    partitioning = resource.timePartitioning or resource.rangePartitioning
    columns = clustering + ([partitioning.field] if partitioning and partitioning.field else [])
    partition = database.quote(columns[-1]) if columns != clustering else "NULL"
    if resource.timePartitioning and columns != clustering:
        partition = f"date_trunc('{resource.timePartitioning.type}', {partition})"

    read = columns_read(scope, table.alias, statement)
    fields = resource.schema_.fields
    read_size = " + ".join([size_of(field) for field in fields if field.name.lower() in read] or ["0"])
    order = ", ".join(map(database.quote, clustering)) or "NULL"
    ends = "".join(
        f", min({name}) AS least{index}, max({name}) AS greatest{index}"
        for index, name in enumerate(map(database.quote, columns))
    )
    condition = scope.args.get("on") or (scope.args.get("where") or exp.Where(this=exp.true())).this
    [(read_bytes, all_bytes)] = cursor.execute(f"""
        SELECT coalesce(sum(read_bytes), 0), coalesce(sum(all_bytes), 0) FROM (
            SELECT sum(_read) AS read_bytes, sum(_all) AS all_bytes {ends} FROM (
                SELECT *, sum(_all) OVER (PARTITION BY _partition ORDER BY {order}) * {scale} // {BLOCK} AS _block FROM (
                    SELECT {", ".join(map(database.quote, dict.fromkeys(columns))) or 0}, {partition} AS _partition,
                           {read_size} AS _read, {" + ".join(map(size_of, fields))} AS _all
                    FROM {database.quote(table.catalog, table.db, table.name)}))
            GROUP BY _partition, _block)
        WHERE {may_match(condition, table.alias, columns, context)}""").fetchall()
    rewrites = isinstance(scope, exp.Delete) or (
        isinstance(scope, exp.Merge) and any(when.args["matched"] for when in scope.find_all(exp.When))
    )
    return int(read_bytes + all_bytes * rewrites) * scale


def bill(cursor: duckdb.DuckDBPyConnection, statement: Any, context: Any) -> int:
    found = [table for table in statement.find_all(exp.Table) if table.db]
    if not isinstance(statement, exp.Query | exp.Insert | exp.Update | exp.Delete | exp.Merge):
        return 0
    if not any(map(scale_of, found)):
        return 0
    by_table: dict[str, int] = {}
    for table in found:
        if not isinstance(table.parent, exp.Insert | exp.Schema):
            by_table[table.name] = by_table.get(table.name, 0) + scanned(cursor, table, statement, context)
    return max(MINIMUM, math.ceil(sum(max(MINIMUM, size) for size in by_table.values()) / MB) * MB)


def install() -> None:
    run_statement, finish_job = query._statement, runner._done

    def billed_statement(cursor: duckdb.DuckDBPyConnection, tree: Any, context: Any, *rest: Any) -> Any:
        try:
            size = bill(cursor, tree, context)
        except BigQueryError:
            # The statement is about to fail for the same reason.
            size = 0
        statistics = run_statement(cursor, tree, context, *rest)
        if not size:
            return statistics
        running.append(size)
        referenced = [
            {"projectId": table.catalog, "datasetId": table.db, "tableId": table.name}
            for table in tree.find_all(exp.Table)
            if table.db
        ]
        return statistics.replace(totalBytesBilled=str(size), referencedTables=referenced)

    def billed_job(job: Any, statistics: Any, error: Any = None) -> Any:
        if statistics.query and not statistics.parentJobId:
            statistics = statistics.replace(query=statistics.query.replace(totalBytesBilled=str(sum(running))))
            running.clear()
        return finish_job(job, statistics, error)

    query._statement, runner._done = billed_statement, billed_job
