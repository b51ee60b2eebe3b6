#!/usr/bin/env bash
# newest-python.sh [PYTEST ARGUMENT]...: runs tests on a newer Python, in a copy of the checkout.
# With no argument, those that lean on asyncio, aiosmtpd, aiosmtplib and the compiled loops.
# PYTHON names the interpreter. Without it, micromamba fetches one from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."

# The newest for which every dependency in Rust has a wheel.
version=3.14
chosen=(tests/mail/test_{proxy,relay,milter}.py tests/*/test_compiled*.py)
chosen+=(tests/daemon/test_service.py::test_workers_end_with_a_killed_daemon)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
if [ -z "${PYTHON:-}" ]; then
  micromamba create --quiet --yes --prefix "$work/python" --channel conda-forge python=$version
  PYTHON=$work/python/bin/python
fi
"$PYTHON" --version

mkdir "$work/source"
{ git ls-files -z --cached --others --exclude-standard && printf '.git\0'; } |
  tar --create --null --ignore-failed-read --files-from - | tar --extract --directory "$work/source"
cd "$work/source"
# Compiling is much quicker without the optimiser.
CFLAGS='-O0 -fwrapv' make --silent PYTHON="$PYTHON" .venv/has-test
.venv/bin/pytest "${@:-${chosen[@]}}"
