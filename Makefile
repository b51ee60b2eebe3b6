PYTHON ?= python3
VENV ?= .venv
PREFIX ?= /opt/filterd
# Two to a core, since the tests spend much of their time waiting for daemons and timers.
WORKERS ?= $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))
# Compiled when the package is installed, so a change to one installs it again.
LOOPS = $(shell grep -rl '^# cython:' filterd --include='*.py')

.PHONY: demo test lint install install-program install-service install-postfix

demo: $(VENV)/has-nothing
	$(VENV)/bin/filterd demo $(OPTIONS)

test: $(VENV)/has-test,lint
	$(VENV)/bin/pytest -n $(WORKERS) --maxschedchunk 25 $(OPTIONS)

lint: $(VENV)/has-test,lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# As root: the program, its user, its settings and its units. docs/service.md tells the rest.
install: install-program install-service

install-program:
	@echo '#include <Python.h>' | $${CC:-gcc} -fsyntax-only -xc - \
		-I"$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')" || \
		{ echo 'Scoring is compiled, so first run: apt-get install gcc python3-dev'; false; }
	rm -rf build
	umask 022 && $(PYTHON) -m venv $(PREFIX) && $(PREFIX)/bin/pip install --quiet '.[postgres]'
	ln -sf $(PREFIX)/bin/filterd /usr/local/bin/filterd

install-service:
	install -D -m 644 systemd/sysusers.conf /etc/sysusers.d/filterd.conf
	systemd-sysusers filterd.conf
	install -d -m 700 -o filterd -g filterd /var/lib/filterd
	install -d -m 755 /etc/filterd
	test -e /etc/filterd/filterd.toml || install -m 640 -g filterd etc/filterd.toml /etc/filterd/
	install -m 644 systemd/filterd* /etc/systemd/system/
	systemctl daemon-reload
	systemctl enable filterd.socket filterd.service
	systemctl restart filterd.service

# As root: add filterd after Postfix's other milters, and the way back in for releases.
install-postfix:
	$(PYTHON) plugins/postfix/install.py $(OPTIONS)
	postfix reload || postfix start

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# has-EXTRAS marks the package as installed with those extras.
$(VENV)/has-%: pyproject.toml setup.py $(LOOPS) | $(VENV)/bin/pip
	rm -f $(LOOPS:.py=.*.so)
	$(VENV)/bin/pip install --quiet --editable '.$(subst [nothing],,[$*])'
	touch $@
