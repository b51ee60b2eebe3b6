"""TLS contexts from the settings. A certificate that cannot be used raises `InputError`."""

import ssl
from functools import cache

from filterd.config.listeners import CarrierSettings, TlsListenerSettings
from filterd.errors import InputError


def server_tls(settings: TlsListenerSettings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise InputError(
            f"tls_cert {settings.tls_cert} and its key cannot be used: {error.strerror}"
        ) from error
    return context


@cache
def upstream_tls(settings: CarrierSettings) -> ssl.SSLContext | None:
    if not settings.upstream_tls:
        return None
    try:
        return ssl.create_default_context(cafile=settings.upstream_ca)
    except OSError as error:
        raise InputError(
            f"upstream_ca {settings.upstream_ca} cannot be used: {error.strerror}"
        ) from error
