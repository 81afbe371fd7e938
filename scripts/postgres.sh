# shellcheck shell=bash
# Which PostgreSQL is meant. PG_CONFIG names an installation, and POSTGRES a major version; this sets the latter.

SUPPORTED=(14 15 16 17 18)
USUAL=15

major_of() {
    "$1" --version 2>/dev/null | sed -n 's/^PostgreSQL \([0-9]*\).*/\1/p' || true
}

is_supported() {
    [[ " ${SUPPORTED[*]} " == *" $1 "* ]]
}

# Prints the pg_config of a major version. Debian's on PATH stands for the newest one, and so changes its meaning.
pg_config_of() {
    local candidate
    for candidate in "/usr/lib/postgresql/$1/bin/pg_config" pg_config "/usr/pgsql-$1/bin/pg_config"; do
        if [[ $(major_of "$candidate") == "$1" && -x $("$candidate" --bindir)/postgres &&
            -f $("$candidate" --includedir-server)/postgres.h ]]; then
            command -v "$candidate"
            return
        fi
    done
    if [[ -e $FETCHED/postgresql-$1/complete ]]; then
        echo "$FETCHED/postgresql-$1/bin/pg_config"
    else
        # Headers without a server are enough to build.
        command -v "/usr/lib/postgresql/$1/bin/pg_config"
    fi
}

find_pg_config() {
    if [[ -n ${PG_CONFIG:-} ]]; then command -v "$PG_CONFIG"; else pg_config_of "$POSTGRES"; fi
}

choose_postgres() {
    local found
    if ! with_extension; then
        POSTGRES=$USUAL
    elif [[ -n ${PG_CONFIG:-} ]]; then
        found=$(major_of "$PG_CONFIG")
        [[ -n $found ]] || die "PG_CONFIG=$PG_CONFIG is not a pg_config"
        [[ ${POSTGRES:-$found} == "$found" ]] || die "PG_CONFIG=$PG_CONFIG is PostgreSQL $found's, but POSTGRES=$POSTGRES"
        POSTGRES=$found
    elif [[ -z ${POSTGRES:-} ]]; then
        found=$(major_of pg_config)
        POSTGRES=$USUAL
        [[ -x /usr/lib/postgresql/$USUAL/bin/postgres ]] || ! is_supported "$found" || POSTGRES=$found
    fi
    is_supported "$POSTGRES" || die "PostgreSQL $POSTGRES is not supported" "These are: ${SUPPORTED[*]}"
}
choose_postgres
