"""Arguments for httpx and for requests.

The event hooks reproduce HttpHook's URL, and remove the Connection's headers from cross-origin redirects.
"""

import os
import re
import ssl
from base64 import b64encode
from collections.abc import Generator, MutableMapping
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import msgspec

from dagwire.connect.fields import ConnectionFields, import_dependency, is_security_related, parse_flag
from dagwire.errors import InvalidValue

# HttpHook has no default timeout, and that of httpx is 5 s.
_DEFAULT_TIMEOUT_SECONDS = 300
# HttpHook sends these keys as headers, where they have no effect on security.
_TLS_OR_AUTH_KEY = re.compile(r"(?!.*-)(.*(ssl|tls|cert|verify).*|ca(_.*)?|auth_(type|kwargs))", re.IGNORECASE)

# Marks the requests that httpx derives from a `base_url` with a query. `params=` replaces that query, but not this.
_BASE_URL_FRAGMENT = "base-url"
# httpx copies a request's extensions to its redirect.
_PREVIOUS_URL_EXTENSION = "dagwire.previous_url"
_DEFAULT_PORTS = {"http": 80, "https": 443}


class _HttpSettings(msgspec.Struct):
    """The keys of the extra that configure the client. All other keys are headers."""

    timeout: float | tuple[float, float] = _DEFAULT_TIMEOUT_SECONDS
    verify: bool | str = True
    cert: str | tuple[str, str] = ""
    proxies: str | dict[str, str] = {}
    allow_redirects: bool = True
    max_redirects: int | None = None
    trust_env: bool = True
    stream: bool = False
    srv_lookup: bool = False
    check_response: bool = True


def build_http_options(connection: ConnectionFields, library: str, endpoint: str) -> dict[str, Any]:
    if library not in ("httpx", "requests"):
        raise InvalidValue(f"http_options() is for 'httpx' or 'requests', not {library!r}")
    extra = {name: value for name, value in connection.extra.items() if value is not None}
    for alias, name in (("verify_ssl", "verify"), ("proxy", "proxies")):
        if alias in extra:
            extra.setdefault(name, extra.pop(alias))
    raw_settings = {name: extra.pop(name) for name in _HttpSettings.__struct_fields__ if name in extra}
    raw_settings = {name: value for name, value in raw_settings.items() if value != ""}
    try:
        settings = msgspec.convert(raw_settings, _HttpSettings, strict=False)
    except msgspec.ValidationError as error:
        connection.raise_error(f"has a mistake in its extra: {error}")
    settings.verify = parse_flag(settings.verify)
    if isinstance(settings.proxies, str):
        settings.proxies = {"all": settings.proxies}
    connection.reject_extras(["srv_lookup"] if settings.srv_lookup else [])
    headers, url = _validate_headers(connection, extra), _build_url(connection, endpoint)
    common_options = {"auth": _build_auth(connection), "headers": headers, "timeout": settings.timeout}
    build_library_options = _build_httpx_options if library == "httpx" else _build_requests_options
    return common_options | build_library_options(connection, settings, url, headers)


def _build_url(connection: ConnectionFields, endpoint: str) -> str:
    has_scheme = "://" in connection.host
    parts = urlsplit(connection.host if has_scheme else f"{connection.schema or 'http'}://{connection.host}")
    if not parts.hostname or parts.scheme not in ("http", "https"):
        connection.raise_error("names no HTTP server. Set its host, and 'http' or 'https' as its schema")
    if connection.conn_type == "https" and not has_scheme and not connection.schema:
        parts = parts._replace(scheme="https")  # HttpHook would send the secrets unencrypted
    if re.search("hook", f"{connection.conn_type} {connection.host}", re.IGNORECASE):  # httpx logs each URL
        connection.mask_secrets([parts.path.lstrip("/"), parts.query])
    for name, _, value in (parameter.partition("=") for parameter in parts.query.split("&")):
        if is_security_related(name) or name in ("code", "sig"):  # Azure's names for a function key and a signature
            connection.mask_secrets([value, unquote(value)])
    if connection.port and parts.port not in (None, connection.port):
        connection.raise_error("has one port in its host and another in its port. Remove one")
    if connection.port and not parts.port:
        parts = parts._replace(netloc=f"{parts.netloc}:{connection.port}")
    base_url = parts.geturl()
    # HttpHook concatenates `base_url` and `endpoint`, even after a query, and never removes a slash.
    separator = "/" if endpoint and not base_url.endswith("/") and not endpoint.startswith("/") else ""
    return f"{base_url}{separator}{endpoint}".partition("#")[0]


def _build_auth(connection: ConnectionFields) -> tuple[str, str] | tuple[bytes, bytes] | None:
    if not connection.login:
        return None
    credentials = f"{connection.login}:{connection.password}"
    # requests, and so HttpHook, sends Latin-1, where httpx would send UTF-8.
    encoding = "latin-1" if max(credentials) <= "\xff" else "utf-8"
    login, password = connection.login.encode(encoding), connection.password.encode(encoding)
    connection.mask_secrets([b64encode(credentials.encode(encoding)).decode(), repr(password)[2:-1]])
    return (connection.login, connection.password) if credentials.isascii() else (login, password)


def _validate_headers(connection: ConnectionFields, headers: dict[str, Any]) -> dict[str, str]:
    connection.reject_extras(filter(_TLS_OR_AUTH_KEY.fullmatch, headers), "For TLS, use 'verify' and 'cert'")
    invalid_keys = [key for key, value in headers.items() if not isinstance(value, str) or re.search("[\r\n]", value)]
    connection.reject_extras(invalid_keys, "It would be sent as a header, so it must be one line of text")
    secrets = [value for name, value in headers.items() if re.search("auth|key|cookie|signature", name, re.IGNORECASE)]
    connection.mask_secrets(secrets + [value.partition(" ")[2] for value in secrets])  # a token without its "Bearer"
    return headers


def _build_requests_options(
    connection: ConnectionFields, settings: _HttpSettings, url: str, headers: dict[str, str]
) -> dict[str, Any]:
    session_only = {"trust_env": not settings.trust_env, "max_redirects": settings.max_redirects is not None}
    connection.reject_extras(filter(session_only.get, session_only), "requests takes it only on a Session: use httpx")
    names = ("verify", "proxies", "allow_redirects", "stream")
    arguments = {"url": url, "cert": settings.cert or None} | {name: getattr(settings, name) for name in names}
    if headers:
        arguments["hooks"] = {"response": [_RequestHooks(url, headers).handle_requests_response]}
    return arguments


def _build_httpx_options(
    connection: ConnectionFields, settings: _HttpSettings, url: str, headers: dict[str, str]
) -> dict[str, Any]:
    client_options = {"base_url": url, "follow_redirects": settings.allow_redirects, "trust_env": settings.trust_env}
    needs_ssl_context = settings.cert or isinstance(settings.verify, str)
    client_options["verify"] = _create_ssl_context(settings) if needs_ssl_context else settings.verify
    if settings.max_redirects is not None:
        client_options["max_redirects"] = settings.max_redirects
    proxies, parts = dict(settings.proxies), urlsplit(url)  # type: ignore[arg-type]
    if parts.query:
        client_options["base_url"] = f"{url}#{_BASE_URL_FRAGMENT}"
    if headers or parts.query or (parts.path and not parts.path.endswith("/")):
        client_options["event_hooks"] = {"request": [_RequestHooks(url, headers).handle_httpx_request]}
    connection.reject_extras(proxies.keys() & {"no_proxy"}, "Remove it from 'proxies', or use requests")
    for name in (f"{parts.scheme}://{parts.hostname}", parts.scheme, f"all://{parts.hostname}", "all"):
        if proxy := proxies.get(name):
            return client_options | {"proxy": proxy if "://" in proxy else f"http://{proxy}"}
    return client_options


def _create_ssl_context(settings: _HttpSettings) -> ssl.SSLContext:
    if isinstance(path := settings.verify, str):
        cafile, capath = (None, path) if os.path.isdir(path) else (path, None)
        context = ssl.create_default_context(cafile=cafile, capath=capath)
    else:
        httpx = import_dependency("httpx", "http_options()")
        context = httpx.create_ssl_context(verify=path, trust_env=settings.trust_env)
    if settings.cert:
        context.load_cert_chain(*([settings.cert] if isinstance(settings.cert, str) else settings.cert))
    return context


class _CompletedAwaitable:
    """The result of a hook for both clients: `httpx.AsyncClient` awaits it, and `httpx.Client` discards it."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class _RequestHooks:
    """The event hooks for a Connection with the base `url` and the `headers` of its extra."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = url
        self._headers = dict(headers)

    def handle_httpx_request(self, request: Any) -> _CompletedAwaitable:
        if previous_url := request.extensions.get(_PREVIOUS_URL_EXTENSION):
            self._update_headers(request.headers, previous_url, str(request.url))
        else:
            request.url = self._restore_base_url(request.url)
        request.extensions = request.extensions | {_PREVIOUS_URL_EXTENSION: str(request.url)}
        return _CompletedAwaitable()

    def handle_requests_response(self, response: Any, **_: Any) -> None:
        if response.is_redirect:
            # requests copies the redirect from this object, so the response gets a copy with the headers as sent.
            request, response.request = response.request, response.request.copy()
            self._update_headers(request.headers, request.url, urljoin(request.url, response.headers["Location"]))

    def _restore_base_url(self, url: Any) -> Any:
        """Return `url` without httpx's changes to `base_url`: an appended slash, or a query replaced by `params=`."""
        base_url = type(url)(self._url)
        if url.fragment == _BASE_URL_FRAGMENT:
            if url.query == base_url.query + b"/":
                return base_url
            if url.query == base_url.query or url.query.startswith(base_url.query.removesuffix(b"/") + b"/"):
                return url.copy_with(fragment=None)
            return base_url.copy_with(query=b"&".join(filter(None, [base_url.query, url.query])))
        base_path, path = (target.raw_path.partition(b"?")[0] for target in (base_url, url))
        if path == base_path + b"/" and (url.scheme, url.netloc) == (base_url.scheme, base_url.netloc):
            return url.copy_with(raw_path=base_path + url.raw_path.removeprefix(path))
        return url

    def _update_headers(self, headers: MutableMapping[str, str], previous_url: str, redirect_url: str) -> None:
        """Remove the Connection's `headers` if `redirect_url` has another origin, or else restore them."""
        if _is_same_origin(previous_url, redirect_url):
            return
        is_returning = _is_same_origin(self._url, redirect_url)
        for name, value in self._headers.items():
            if not is_returning:
                if headers.get(name) == value:  # otherwise it is the caller's header
                    del headers[name]
            elif name.lower() not in ("authorization", "cookie"):  # HttpAsyncHook does not restore these
                headers.setdefault(name, value)


def _is_same_origin(previous_url: str, redirect_url: str) -> bool:
    """Return whether `previous_url` and `redirect_url` have the same scheme, host and port.

    As in HttpAsyncHook, an upgrade to HTTPS between the default ports also counts as the same origin.
    """
    previous, redirect = (
        (parts.hostname, parts.scheme, parts.port or _DEFAULT_PORTS.get(parts.scheme))
        for parts in map(urlsplit, (previous_url, redirect_url))
    )
    return previous == redirect or (previous == (redirect[0], "http", 80) and redirect[1:] == ("https", 443))
