"""Resolves scripts with ZetaSQL, which knows names and types as BigQuery does. It prints each error, and a count.

Standard input is a JSON array of the `query` parts of jobs, in the order in which they ran. The tables are those that
the scripts make, and the sink's staging tables.
"""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from zetasql import types
from zetasql.api import Analyzer, CatalogBuilder, Parser, TableBuilder, TypeFactory
from zetasql.core.exceptions import ZetaSQLError

INT64 = TypeFactory.create_simple_type(types.TypeKind.TYPE_INT64)
STRING = TypeFactory.create_simple_type(types.TypeKind.TYPE_STRING)
STAGED = {"step": INT64, "c": TypeFactory.create_array_type(STRING)}
LANGUAGE = types.LanguageOptions.maximum_features()
LANGUAGE.enabled_language_features.append(types.LanguageFeature.FEATURE_COLLATION_SUPPORT)
LANGUAGE.product_mode = types.ProductMode.PRODUCT_EXTERNAL

tables: dict[str, dict[str, Any]] = {}


def type_of(described: dict[str, Any]) -> Any:
    if described["type"] == "ARRAY":
        return TypeFactory.create_array_type(type_of(described["arrayType"]))
    if described["type"] == "STRUCT":
        return TypeFactory.create_struct_type([(it["name"], type_of(it["type"])) for it in described["structTypes"]])
    return TypeFactory.create_simple_type(types.TypeKind["TYPE_" + described["type"]])


def statements(script: bytes, nodes: Any, variables: set[str]) -> Iterator[str]:
    """The script's SQL, with each of its own expressions as a query. A variable is read as a parameter."""

    def text(node: Any) -> str:
        sql = script[node.parse_location_range.start : node.parse_location_range.end].decode()
        return re.sub(r"\b_datasync_\w+\b(?!`)", lambda name: "@" * (name[0] in variables) + name[0], sql)

    for node in nodes.statement_list:
        if isinstance(node, types.ASTVariableDeclaration):
            variables.update(name.id_string for name in node.variable_list.identifier_list)
        elif isinstance(node, types.ASTSingleAssignment):
            yield f"SELECT @{node.variable.id_string} = {text(node.expression)}"
        elif isinstance(node, types.ASTIfStatement):
            yield f"SELECT NOT ({text(node.condition)})"
            yield from statements(script, node.then_list, variables)
        elif isinstance(node, types.ASTRaiseStatement):
            yield f"SELECT LENGTH({text(node.message)})"
        else:
            yield text(node)


def resolve(sql: str, parameters: dict[str, Any]) -> None:
    catalog = CatalogBuilder("bigquery")
    catalog.with_builtin_functions(types.ZetaSQLBuiltinFunctionOptions(language_options=LANGUAGE))
    for name in set(re.findall(r"`([^`]+)`", sql)):
        if columns := STAGED if "._datasync_stage_" in name else tables.get(name):
            builder = TableBuilder(name)
            for column, column_type in columns.items():
                builder.add_column(column, column_type)
            catalog.add_table(builder.build())
    options = types.AnalyzerOptions(
        language_options=LANGUAGE,
        query_parameters=[types.AnalyzerOptions.QueryParameter(name=name, type=it) for name, it in parameters.items()],
        system_variables=[types.AnalyzerOptions.SystemVariable(name_path=["row_count"], type=INT64)],
    )
    note_schema(Analyzer(options, catalog.build()).analyze_statement(sql))


def note_schema(statement: Any) -> None:
    if hasattr(statement, "column_definition_list"):
        tables[statement.name_path[0]] = {it.name: it.type for it in statement.column_definition_list}
    for action in getattr(statement, "alter_action_list", []):
        name = statement.name_path[0]
        if isinstance(action, types.ResolvedAddColumnAction):
            tables[name][action.column_definition.name] = action.column_definition.type
        elif isinstance(action, types.ResolvedDropColumnAction):
            tables[name].pop(action.name, None)
        elif isinstance(action, types.ResolvedRenameColumnAction) and action.name in tables[name]:
            tables[name][action.new_name] = tables[name].pop(action.name)
        elif isinstance(action, types.ResolvedRenameToAction):
            tables[f"{name.rpartition('.')[0]}.{action.new_path[0]}"] = tables.pop(name)


def main() -> None:
    seen: set[str] = set()
    for job in json.load(sys.stdin):
        parameters = {it["name"]: type_of(it["parameterType"]) for it in job.get("queryParameters") or []}
        variables: set[str] = set()
        script = Parser(LANGUAGE).parse_script(job["query"]).statement_list_node
        for sql in statements(job["query"].encode(), script, variables):
            # Most differ only in their numbers.
            form = re.sub(r"\b\d+\b", "0", sql)
            if form in seen and not sql.startswith(("CREATE", "ALTER")):
                continue
            seen.add(form)
            try:
                resolve(sql, parameters | dict.fromkeys(variables, INT64))
            except ZetaSQLError as error:
                print(f"{error} in: {sql}".replace("\n", " "))
    print(len(seen))


if __name__ == "__main__":
    main()
