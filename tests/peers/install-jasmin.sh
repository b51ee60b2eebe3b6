#!/usr/bin/env bash
# Installs as much of Jasmin as its interceptor and its SMPP connector need, apart, since it pins
# old libraries.
set -euo pipefail

target=/opt/filterd-test-peers/jasmin
ready() {
  "$target/bin/python" -c 'import jasmin.interceptor.interceptor, jasmin.managers.listeners,\
    jasmin.protocols.smpp.factory' 2>/dev/null
}
ready && exit

"${PYTHON:-python3}" -m venv "$target"
"$target/bin/pip" install --quiet --no-deps jasmin==0.11.1
"$target/bin/pip" install --quiet --no-warn-conflicts 'Twisted~=23.10.0' 'smpp.pdu3~=0.6' \
  'python-dateutil~=2.8.2' 'smpp.twisted3~=0.8' 'txAMQP3~=0.9.4' 'pyopenssl~=23.3.0'
ready
