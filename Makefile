# Each target does its own set-up. It needs python3, make and git, and `lint` needs Node.js 26.
# uv finds or installs the Python in .python-version, which is the newest that Airflow runs on.
PYTHON := $(shell cat .python-version)
OLDEST_PYTHON := 3.11
NEWEST_PYTHON := 3.15
RUN := .venv/bin/python
UV := .venv-uv/bin/uv
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL = { $(SUDO) apt-get update && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install --yes $(1); }
SECONDS ?= 60
# For `soak` and `test-cluster`: our, or stock.
COORDINATOR ?= our

# Each of the many processes that we start would otherwise compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo test test-live test-long test-quick test-pythons test-versions test-hooks test-cluster test-projects test-preload test-object-store soak fuzz lint bench fixtures schema reference postgres

run: .venv-run/ready ## Run the example Dag here, with no Airflow
	.venv-run/bin/dagwire run examples/etl/etl.py etl

demo: .venv-host-3.4.1/ready ## Pack the example, and run it on Airflow under our coordinator
	$(RUN) -m harness.demo

# Most tests wait more than they compute. tests/conftest.py makes the groups and orders them.
XDIST ?= --numprocesses 3 --dist loadgroup --no-loadscope-reorder

# pyproject.toml describes the markers. `test`, `test-live` and `test-long` share out all tests but OWN_TARGET's.
OWN_TARGET := cluster or object_store or preload or projects or soak
LOCAL := (unit or smoke) and not (postgres or old_release)
LIVE_ENVIRONMENTS := postgres .venv-airflow/ready .venv-hooks/ready .venv-host-3.1.8/ready .venv-host-3.4.1/ready

test: .venv-airflow/ready ## The unit tests, a few integration tests, and one run on live Airflow
	$(RUN) -m pytest $(XDIST) -m "$(LOCAL)" $(ARGS)

test-live: $(LIVE_ENVIRONMENTS) ## The other integration and live tests, with bundles of earlier releases
	$(RUN) -m pytest $(XDIST) -m "not ($(LOCAL) or long or $(OWN_TARGET))" $(ARGS)

test-long: $(LIVE_ENVIRONMENTS) ## The longest tests, which CI leaves out
	$(RUN) -m pytest $(XDIST) -m long $(ARGS)

test-quick: .venv/ready ## The unit tests that do not wait, with no Airflow and no package index
	$(RUN) -m pytest -q --own-schema --numprocesses 3 -m "not waits" tests/unit $(ARGS)

test-pythons: $(OLDEST_PYTHON:%=test-python-%) $(NEWEST_PYTHON:%=test-python-%) ## The tests that need no Airflow, on our oldest and newest Python

test-python-%: .venv-python-%/ready
	$(<D)/bin/python -m pytest -q --own-schema $(XDIST) -m "not ($(OWN_TARGET))" tests/unit $(addprefix tests/integration/,cli pack forkserver runtime) $(ARGS)

# The newest of each series between the two that `make test-live` and `make test-long` cover.
MIDDLE_VERSIONS := 3.2.2 3.3.2

test-versions: $(MIDDLE_VERSIONS:%=.venv-host-%/ready) ## @task.dagwire on live Airflow 3.2 and 3.3
	AIRFLOW_VERSIONS="$(MIDDLE_VERSIONS)" $(RUN) -m pytest tests/live/operator tests/live/inline tests/integration/airflow/test_adapter.py $(ARGS)

test-hooks: .venv-python-$(OLDEST_PYTHON)/ready postgres .venv-airflow/ready ## Providers' hooks in a bundle that has Airflow 3.1
	PACKED_AIRFLOW=3.1.8 $(<D)/bin/python -m pytest tests/integration/airflow_shim/test_packed.py $(ARGS)

test-cluster: postgres .venv-$(if $(filter our,$(COORDINATOR)),host-)cluster/ready ## Two Celery workers, on PostgreSQL and Redis
	command -v redis-server || $(call APT_INSTALL,redis-server)
	$(RUN) -m pytest -s -m "cluster and $(COORDINATOR)_coordinator" tests/live

test-projects: .venv/ready ## Pack popular data packages, and compare each with a plain virtualenv
	$(RUN) -m pytest -s -m projects tests/integration

test-preload: .venv/ready ## Preload popular libraries, and compare warm tasks with cold ones
	$(RUN) -m pytest -s -m preload tests/integration

test-object-store: .venv-store/ready ## Bundles in an S3 Dag bundle, on live Airflow
	$(RUN) -m pytest -s -m object_store tests/live

soak: .venv-airflow/ready .venv-host-3.4.1/ready ## 1,000 tasks on live Airflow, with injected failures
	$(RUN) -m pytest -s -m "soak and $(COORDINATOR)_coordinator" tests/live

fuzz: .venv/ready ## atheris on each of our parsers, for SECONDS each
	$(UV) pip install --quiet --python $(RUN) --group fuzz
	$(RUN) -m tests.support.fuzz $(SECONDS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	test -e .venv-airflow/ready || $(MAKE) .venv-airflow/ready
	$(RUN) -m tests.check_types

bench: postgres .venv-host-data/ready .venv-airflow/ready .venv-host-3.4.1/ready .venv-rivals/ready ## Time dagwire beside the alternatives. ARGS names the benchmarks to run
	$(RUN) -m benchmarks $(ARGS)

fixtures: .venv-airflow/ready ## Record the conversations in fixtures/ again, from live Airflow
	$(RUN) -m harness.record

schema: .venv/ready ## Write protocol/schema.json from our types
	$(RUN) -m harness.schema > protocol/schema.json

reference: .venv/ready ## Write the tables of options in docs/reference.md from the source
	$(RUN) -m harness.reference

postgres:
	ls /usr/lib/postgresql/*/bin/initdb || $(call APT_INSTALL,postgresql)

$(UV):
	python3 -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet $(shell sed -n 's/^uv = \["\(.*\)"\]/\1/p' pyproject.toml)

# These create and fill the environment whose `ready` file is the target.
CREATE = $(UV) venv --quiet --clear --python $(PYTHON) $(@D)
INSTALL = $(UV) pip install --quiet --python $(@D)/bin/python --compile-bytecode
SETTINGS := .python-version pyproject.toml

OTHER_PYTHONS := $(patsubst %,.venv-python-%/ready,$(OLDEST_PYTHON) $(NEWEST_PYTHON))
$(OTHER_PYTHONS): private PYTHON = $(@D:.venv-python-%=%)

.venv/ready $(OTHER_PYTHONS): $(SETTINGS) | $(UV)
	$(CREATE)
	$(INSTALL) --editable . --group dev
	touch $@

.venv-run/ready: $(SETTINGS) | $(UV)
	$(CREATE)
	$(INSTALL) --editable .
	touch $@

# An Airflow of that version with dagwire installed, for `dagwire.airflow`.
.venv-host-%/ready: $(SETTINGS) | .venv/ready
	$(CREATE)
	$(INSTALL) apache-airflow==$* $(PINS) --group host
	$(INSTALL) --editable .
	touch $@

# Airflow 3.1 needs a Python below 3.14.
.venv-host-3.1.8/ready: private PYTHON := $(OLDEST_PYTHON)

# The live tests run on this one too, under our coordinator.
.venv-host-3.4.1/ready: private PINS := --group airflow

# Airflow 3.2.2 admits later releases of these, with which it cannot start, or cannot run `airflow dags test`.
.venv-host-3.2.2/ready: PINS := fastapi==0.136.3 cadwyn==7.0.0 svcs==25.1.0

.venv-host-cluster/ready .venv-host-data/ready: .venv-host-%/ready: $(SETTINGS) | .venv/ready
	$(CREATE)
	$(INSTALL) --editable . --group $*
	touch $@

# A stock Airflow with the providers whose hooks we compare with.
# mysqlclient has no wheel for Linux, and MySqlHook imports it only to connect.
.venv-hooks/ready: private EXCLUDED := mysqlclient

# The stock Airflow gets an environment of its own, which never holds dagwire.
.venv-%/ready: $(SETTINGS) | .venv/ready
	$(CREATE)
	echo $(EXCLUDED) > $(@D)/excluded.txt
	$(INSTALL) --group $* --excludes $(@D)/excluded.txt
	touch $@
