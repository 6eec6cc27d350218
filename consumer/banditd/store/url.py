"""Checks a Redis URL, and rewrites its options in the form that redis-py takes."""

import re
import ssl
from collections.abc import Callable
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis.connection import parse_url

from banditd.errors import UserError


def _flag(text: str) -> bool:
    return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[
        text.lower()
    ]


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise ValueError
    return float(text)


def _matching(pattern: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError
        return text

    return read


def _verification(text: str) -> str:
    return _matching("required|optional|none")(text.lower().removeprefix("cert_"))


_TEXT = (_matching("[^\0]+"), "some text")
_FLAG = (_flag, "true or false")
_SECONDS = (_seconds, "a number of seconds, above 0 and up to 3600")
_WHOLE = (_matching("[0-9]{1,9}"), "a whole number")
# Left out on purpose: retries, which could run a command twice, and whatever changes replies.
_OPTIONS: dict[str, tuple[Callable[[str], object], str]] = {
    "db": _WHOLE,
    "username": _TEXT,
    "password": _TEXT,
    "client_name": _TEXT,
    "protocol": (_matching("2"), "2"),
    "health_check_interval": _WHOLE,
    "socket_timeout": _SECONDS,
    "socket_connect_timeout": _SECONDS,
    "socket_keepalive": _FLAG,
    "ssl": _FLAG,
    "ssl_ca_certs": _TEXT,
    "ssl_ca_data": (_matching("[ -~\r\n]+"), "certificates in PEM"),
    "ssl_ca_path": _TEXT,
    "ssl_cert_reqs": (_verification, "required, optional or none"),
    "ssl_certfile": _TEXT,
    "ssl_check_hostname": _FLAG,
    "ssl_ciphers": _TEXT,
    "ssl_keyfile": _TEXT,
    "ssl_min_version": (lambda text: ssl.TLSVersion(int(text)).value, "771 or 772"),
    "ssl_password": _TEXT,
}


def checked_url(url: str, setting: str) -> str:
    """Refusals name `setting` and the option, never a value."""
    _refuse_malformed(url, setting)
    location, _, query = url.partition("?")
    scheme, _, place = location.partition("://")
    options = _read_options(query, setting)
    tls = options.pop("ssl", scheme == "rediss")
    if scheme == "redis" and tls:
        scheme = "rediss"
    if tls != (scheme == "rediss"):
        raise UserError(f"{setting}: the option ssl contradicts {scheme}://")
    for name in options:
        if name.startswith("ssl_") and not tls:
            raise UserError(f"{setting}: the option {name} needs rediss:// or ssl=true")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise UserError(f"{setting}: the option ssl_keyfile needs ssl_certfile")
    if "socket_keepalive" in options and scheme == "unix":
        raise UserError(f"{setting}: the option socket_keepalive does not apply to unix://")
    return f"{scheme}://{place}?{urlencode(options)}"


def address_of(url: str) -> str:
    """Where Redis is, without the password."""
    parts = urlsplit(url)
    return parts.netloc.rpartition("@")[2] or parts.path


def _refuse_malformed(url: str, setting: str) -> None:
    try:
        parts = urlsplit(url)
        # An unescaped / ? or # ends the host early, and part of the password becomes the host.
        if "#" in url or "@" in parts.query or (parts.hostname and "@" in parts.path):
            raise ValueError
        # redis-py would ignore the likes of /0&ssl=true.
        if parts.scheme != "unix" and not re.fullmatch("[/0-9]*", parts.path):
            raise ValueError
        parse_url(url.partition("?")[0])
    except ValueError:
        raise UserError(
            f"{setting}: not a valid URL; in a password, percent-encode / ? # @"
        ) from None


def _read_options(query: str, setting: str) -> dict[str, object]:
    options: dict[str, object] = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if name not in _OPTIONS:
            # After an unescaped &, the rest of a password looks like an option.
            if options.keys() & {"password", "ssl_password"}:
                name = "after the password (in which & must be %26)"
            elif not (text and name.isidentifier()):
                name = "that is not name=value"
            raise UserError(
                f"{setting}: the option {name} is not supported; these are: {', '.join(_OPTIONS)}"
            )
        if name in options:
            raise UserError(f"{setting}: the option {name} is given twice")
        read, expected = _OPTIONS[name]
        try:
            options[name] = read(text)
        except (KeyError, ValueError):
            raise UserError(f"{setting}: the option {name} must be {expected}") from None
    return options
