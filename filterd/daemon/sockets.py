"""A listening socket for each listener: the one that systemd passed, or a new one.

An address that cannot be had stops the start, with its cause.
"""

import errno
import socket
import stat
from pathlib import Path

from filterd.config import Settings
from filterd.config.listeners import Address
from filterd.daemon import systemd
from filterd.errors import InputError, UnavailableError
from filterd.log import log


def listen(settings: Settings) -> dict[str, socket.socket]:
    if not settings.listeners():
        raise InputError("the settings have no listener: add a table such as [milter] or [http]")
    passed = systemd.passed_sockets()
    sockets = {}
    for name, table in settings.listeners().items():
        try:
            sockets[name] = _socket(Address.parse(table.listen), passed)
        except OSError as error:
            cause = str(error.strerror or error)
            if error.errno == errno.EADDRINUSE and passed:
                cause += "; if filterd.socket has that port, give it the same address"
            raise UnavailableError(f"{name} cannot listen on {table.listen}: {cause}") from error
    for unused in passed:
        log.warning("unused_socket", address=str(unused.getsockname()))
        unused.close()
    return sockets


def _socket(address: Address, passed: list[socket.socket]) -> socket.socket:
    family: socket.AddressFamily = socket.AF_UNIX
    name: object = address.path
    if not address.path:
        family, *_, found = socket.getaddrinfo(address.host, address.port, 0, socket.SOCK_STREAM)[0]
        name = found
    for candidate in passed:
        if candidate.getsockname() == name:
            passed.remove(candidate)
            return candidate
    if address.path:
        return _unix(Path(address.path))
    both = family == socket.AF_INET6 and address.host == "::"
    return socket.create_server(found, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both)


def _unix(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()  # left by a daemon that is gone
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(str(path))
    # The mail server runs as another user. As with Postfix's own sockets, the folder's mode says
    # who may connect. In a setgid folder, only the folder's group may.
    path.chmod(0o660 if path.parent.stat().st_mode & stat.S_ISGID else 0o666)
    listening.listen(socket.SOMAXCONN)
    return listening
