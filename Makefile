# `make help` lists the targets; docs/development.md explains them. The recipes live in scripts/.

PROFILE ?= release
PREFIX ?= /usr/local
export PREFIX

.PHONY: build install uninstall package setup stage test test-all test-managed test-postgres test-versions test-install lint torture sabotage demo bench help
.NOTPARALLEL:

stage: PROFILE = dev

build: ## build the extension and the sidecar (PG_CONFIG; ONLY=sidecar; PROFILE=dev for a debug build)
	PROFILE=$(PROFILE) scripts/build

install: build ## install both (ONLY=sidecar, PG_CONFIG, PREFIX, DESTDIR)
	PROFILE=$(PROFILE) scripts/install

uninstall: ## remove both
	scripts/install --remove

package: build ## build Debian packages of both, in dist (ONLY=sidecar, POSTGRES)
	scripts/setup package
	PROFILE=$(PROFILE) scripts/package

setup: ## install the tools and packages that are missing
	scripts/setup build servers test bigquery spanner lint package

stage: ## build, and install into a private copy of PostgreSQL (STAGE, POSTGRES, ALSO)
	PROFILE=$(PROFILE) scripts/stage $(ALSO)

test: ## test every feature and sink, and say what was left out (FILTER=part_of_a_name chooses among all tests)
	scripts/test $(FILTER)

# 14 differs little from 15, and the tests of what does differ start it themselves.
test-all: ## run every test on every sink, then a fifth of those of PostgreSQL on 18 and a tenth on 14
	scripts/test --all
	PG_CONFIG= POSTGRES=14 scripts/test --postgres --partition hash:1/10
	PG_CONFIG= POSTGRES=18 scripts/test --postgres --partition hash:1/5

test-managed: ## run the tests of a PostgreSQL target that need no library, by event triggers and by polling (FILTER)
	CAPTURE=triggers scripts/test --postgres $(FILTER)
	CAPTURE=polling scripts/test --postgres $(FILTER)

test-postgres: ## run the tests of a PostgreSQL source and target on one version (POSTGRES=18, FILTER)
	scripts/test --postgres $(FILTER)

test-versions: ## the same on each of PostgreSQL 14 to 18
	@failed=; for major in 14 15 16 17 18; do \
		PG_CONFIG= POSTGRES=$$major scripts/test --postgres $(FILTER) || failed="$$failed $$major"; \
	done; [ -z "$$failed" ] || { echo "failed on PostgreSQL$$failed" >&2; exit 1; }

test-install: ## run the README's example, installed from a clone and from its packages
	scripts/test-install

lint: ## rustfmt, clippy, licences, shellcheck, ruff, mypy and the Helm chart
	scripts/setup build lint
	scripts/cargo fmt --all --check
	scripts/cargo clippy --locked --workspace --all-targets -- -D warnings
	PROFILE=demo scripts/cargo clippy --locked --workspace --all-targets -- -D warnings
	scripts/cargo deny --locked --log-level error check licenses sources
	git apply --check tests/torture/sabotage/*.patch
	shellcheck --external-sources scripts/* packaging/sidecar/DEBIAN/* .ci/run
	scripts/python-env lint ruff format --no-cache --check tests/emulator tests/histories
	scripts/python-env lint ruff check --no-cache tests/emulator tests/histories
	scripts/python-env lint mypy --cache-dir=/dev/null --config-file tests/emulator/pyproject.toml tests/emulator
	scripts/test-chart

torture: stage ## random writes, schema changes and faults against an oracle (SINK, CAPTURE, SEED, SEEDS, CHANGES, FAULTS)
	@scripts/torture $(if $(SINK),--sink $(SINK)) $(if $(SEED),--seed $(SEED)) $(if $(SEEDS),--seeds $(SEEDS)) $(if $(CHANGES),--changes $(CHANGES)) $(if $(FAULTS),--faults $(FAULTS))

sabotage: ## break the product in five ways, and see the torture run catch each
	@scripts/sabotage

demo: ## walk through schema changes under load, on a quick build without Google's sinks (STAY=1 ends in psql)
	PROFILE=demo scripts/stage
	@PROFILE=demo scripts/demo

# Its servers need a real disk.
bench: export STAGE ?= /var/tmp/datasync-bench-$(shell id -u)
bench: ## measure a release build (BENCH=copy, latency, memory, ...: see docs/performance.md; ROUNDS)
	$(MAKE) --no-print-directory stage PROFILE=release
	$(if $(filter bigquery bill,$(or $(BENCH),bigquery)),scripts/python-env bigquery)
	$(if $(filter spanner,$(or $(BENCH),spanner)),scripts/cargo build --locked --release -p datasync -p datasync-extension -p datasync-sink-spanner --example plain_loop)
	scripts/cargo run --locked --quiet -p datasync-tests --bin bench -- $(if $(ROUNDS),--rounds $(ROUNDS)) $(BENCH)

help: ## this list
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15
