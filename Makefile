# `make run` and `make test` need only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
# Many tests wait for a server or a child, so one worker more than cores keeps the cores busy.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 1, 8))')
DURASPEC_TEST_POSTGRES ?= postgresql://postgres@127.0.0.1:5432/test
DURASPEC_TEST_MARIADB ?= mariadb://root@127.0.0.1:3306/test
MYSQL ?= build/mysql
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: run test slow lint docs generated deep mysql crash bench mutants pairs clean

run: $(VENV)/.run ## Check the SQL reference against the specification, and leave a report
	@mkdir -p build
	$(BIN)/duraspec conform --json build/conformance.json --html build/report
	@echo "Report: $(abspath build/report/index.html)"

# The tests start hundreds of commands, so their bytecode is written once even where Python would not.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q spec models impl reports cli
	$(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal

slow: $(VENV)/.test ## The tests, with those that `make test` skips for their length
	DURASPEC_DEEP=1 $(MAKE) test

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.test ## The manual as a site, with its links checked
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build
	@echo "Site: $(abspath build/site/index.html)"

generated: $(VENV)/.test ## Write again what is committed but derived from the machines
	$(BIN)/duraspec fixtures --out fixtures
	$(BIN)/python -m tests.support.diagrams
	$(BIN)/python -m tests.support.surface

deep: $(VENV)/.test ## Larger bounds and every proof; seeded faults on 20 seeds; the whole suite on the servers
	$(BIN)/duraspec verify --deep
	$(BIN)/python -m tests.spin
	$(BIN)/python -m tests.seeded.table
	$(BIN)/python -m tests.seeded.races
	$(MAKE) slow
	$(BIN)/duraspec conform --db $(DURASPEC_TEST_POSTGRES)
	$(BIN)/duraspec conform --db $(DURASPEC_TEST_MARIADB)
	$(MAKE) mysql

mysql: $(VENV)/.test ## The conformance suite and the SQL tests on conda-forge's MySQL; needs micromamba
	$(BIN)/python -m tests.support.mysql $(MYSQL) sh -c \
		'duraspec conform --db $$DURASPEC_TEST_MARIADB && pytest -q tests/sql -k mariadb'

mutants: $(VENV)/.test ## Mutation testing of spec/
	$(BIN)/python -m tests.mutants
	$(BIN)/python -m tests.mutants.conforming

crash: $(VENV)/.test ## Kill, freeze and cut off real workers on all three databases
	$(BIN)/python -m tests.crash

pairs: $(VENV)/.test ## Tell real releases with a bug from those that fixed it. Needs Redis and npm
	$(BIN)/python -m tests.guarantees.releases $(PAIR)

bench: $(VENV)/.bench ## Beside the peers, on a quiet machine. One row: make bench ROW=drain
	$(BIN)/python -m pytest tests/benchmarks -q -o 'python_files=bench_*.py' -k '$(ROW)' \
		--benchmark-columns median,iqr,rounds --benchmark-sort name

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[report]'
	@touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[postgres,mysql,redis,kafka,rabbitmq,grpc,metrics,prove,report,xlsx]' --group test
	@touch $@

$(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.test
	$(INSTALL) --group $*
	@touch $@
