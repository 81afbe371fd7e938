"""Runs a real project's migrations on an empty database. After each it prints its name, and waits for a line of input.

usage: migrate.py wagtail|synapse CONNINFO
"""

import importlib.metadata
import runpy
import sys
from pathlib import Path

import psycopg2

WAGTAIL = (
    "",
    ".admin",
    ".documents",
    ".embeds",
    ".images",
    ".search",
    ".users",
    ".contrib.forms",
    ".contrib.redirects",
    ".contrib.search_promotions",
    ".contrib.simple_translation",
)


def pause(name):
    print(name, flush=True)
    if not sys.stdin.readline():
        sys.exit("the test has ended")


def wagtail(conninfo):
    import django
    from django.conf import settings
    from django.core.management.commands.migrate import Command

    options = psycopg2.extensions.parse_dsn(conninfo)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
    apps = ["django.contrib." + app for app in ("auth", "contenttypes", "sessions", "postgres")]
    settings.configure(
        DATABASES={"default": database},
        INSTALLED_APPS=[*apps, "taggit", *("wagtail" + app for app in WAGTAIL)],
        STATIC_URL="/static/",
        LANGUAGE_CODE="en",
    )
    django.setup()

    class Migrate(Command):
        def migration_progress_callback(self, action, migration=None, fake=False):
            if action == "apply_success":
                pause(migration)

    django.core.management.call_command(Migrate(), verbosity=0)


def synapse(conninfo):
    """Its own runner applies all in one transaction. This gives each delta one, as a server that keeps up would."""
    from synapse.storage.engines import PostgresEngine

    schema = Path(str(importlib.metadata.distribution("matrix-synapse").locate_file("synapse/storage/schema")))
    deltas = [
        path
        for path in schema.glob("*/delta/*/*")
        if int(path.parent.name) > 72 and path.suffix in (".sql", ".postgres", ".py")
    ]
    deltas.sort(key=lambda path: (int(path.parent.name), path.name))
    connection = psycopg2.connect(conninfo)
    engine = PostgresEngine({})
    for path in [schema / "common/schema_version.sql", *sorted(schema.glob("*/full_schemas/72/*.postgres")), *deltas]:
        with connection, connection.cursor() as cursor:
            if path.suffix == ".py":
                runpy.run_path(str(path)).get("run_create", lambda *_: None)(Cursor(cursor, engine), engine)
            else:
                script = path.read_text().replace("$%AUTO_INCREMENT_PRIMARY_KEY%$", "BIGSERIAL PRIMARY KEY")
                cursor.execute(script + "\n;SELECT")
        pause(path.relative_to(schema))


class Cursor:
    """Synapse writes its parameters as question marks."""

    def __init__(self, cursor, engine):
        self.cursor = cursor
        self.database_engine = engine

    def execute(self, sql, parameters=None):
        self.cursor.execute(sql.replace("?", "%s"), parameters or None)

    def __getattr__(self, name):
        return getattr(self.cursor, name)


if __name__ == "__main__":
    {"wagtail": wagtail, "synapse": synapse}[sys.argv[1]](sys.argv[2])
