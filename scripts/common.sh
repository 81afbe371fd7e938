# shellcheck shell=bash
# What every script shares: where things are, and the account that runs servers.

# shellcheck disable=SC2034  # read by the scripts that source this file
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PROFILE=${PROFILE:-release}
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

# Under sudo, root often has no Rust. It then takes what the caller has built.
if [[ -n ${SUDO_USER:-} ]] && ! cargo --version &>/dev/null; then
    PREBUILT=true
    CACHE=$(getent passwd "$SUDO_USER" | cut -d: -f6)/.cache
else
    PREBUILT=false
    CACHE=$HOME/.cache
fi
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/datasync/target}
BUILT=$CARGO_TARGET_DIR/${PROFILE/#dev/debug}

# Programs from conda-forge.
FETCHED=$CACHE/datasync
PATH=$PATH:$FETCHED/cargo-deny/bin:$FETCHED/helm/bin

# Tests make and delete a data directory each, which is quickest in memory.
default_stage() {
    local kilobytes
    read -r kilobytes < <(df -k --output=size /dev/shm 2>/dev/null | tail -n 1) || true
    if [[ ${kilobytes:-0} -ge $((6 << 20)) && $(findmnt -no OPTIONS /dev/shm) != *noexec* ]]; then
        echo "/dev/shm/datasync-stage-$(id -u)"
    else
        echo "/tmp/datasync-stage-$(id -u)"
    fi
}
STAGE=$(realpath -ms "${STAGE:-$(default_stage)}")
# The demo's sidecar lacks Google's sinks, so the tests must not find it in their stage.
[[ $PROFILE != demo ]] || STAGE=${STAGE%-demo}-demo

die() {
    printf '%s: %s\n' "${0##*/}" "$1" >&2
    shift
    [[ $# -eq 0 ]] || printf '  %s\n' "$@" >&2
    exit 1
}

# fetch NAME SPEC: installs a package of conda-forge in $FETCHED/NAME.
fetch() (
    umask 022
    mkdir -p "$FETCHED"
    exec {lock}>"$FETCHED/$1.lock"
    flock "$lock"
    [[ ! -e $FETCHED/$1/complete ]] || exit 0
    echo "Installing $2 from conda-forge in $FETCHED/$1"
    rm -rf "${FETCHED:?}/$1"
    micromamba create --quiet --yes --prefix "$FETCHED/$1" --override-channels --channel conda-forge "$2" &&
        touch "$FETCHED/$1/complete"
)

# ONLY=sidecar builds, installs and packs the sidecar alone, which needs nothing of PostgreSQL's.
with_extension() {
    [[ ${ONLY:-} =~ ^(sidecar)?$ ]] || die "ONLY is $ONLY" "Leave it out, or: make ONLY=sidecar"
    [[ -z ${ONLY:-} ]]
}

# The version of both halves.
version() {
    sed -n "s/^default_version *= *'\(.*\)'.*/\1/p" "$ROOT/extension/datasync.control" | grep . ||
        die "extension/datasync.control has no default_version"
}

# A line for each released version: its number, its last migration and its commit.
releases() {
    grep -v '^#' "$ROOT/sql/releases"
}

# shellcheck source=scripts/postgres.sh
source "$ROOT/scripts/postgres.sh"

# PostgreSQL refuses to run as root, so root hands its servers to an unprivileged account.
if [[ $(id -u) -ne 0 ]]; then
    SERVER_USER=$(id -u)
    AS_SERVER=()
else
    SERVER_USER=$(id -u postgres 2>/dev/null || id -u nobody)
    AS_SERVER=(--reuid "$SERVER_USER" --regid "$(id -g "$SERVER_USER")" --clear-groups)
fi

# Runs a command as the servers' account, from a directory that it can read.
as_server() {
    (cd / && exec setpriv "${AS_SERVER[@]}" -- "$@")
}

# Makes a directory that only the servers' account (and root) can enter.
server_directory() {
    install -d -m 700 -o "$SERVER_USER" "$1"
}
