"""A client for Airflow's REST API."""

import json
import time
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import quote, urlencode

_opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    def __init__(self, url: str) -> None:
        self._url = url
        self._headers = {"Content-Type": "application/json", "Accept": "application/json"}

    def try_login(self) -> bool:
        """Fetch an access token for later requests, and return whether the server responded."""
        try:
            with _opener_without_proxy.open(f"{self._url}/auth/token", timeout=30) as response:
                self._headers["Authorization"] = f"Bearer {json.load(response)['access_token']}"
        except OSError:
            return False
        return True

    def send_request(self, method: str, path: str, body: object = None, **query: object) -> Any:
        """Send a `method` request to `path` and return the JSON response. Prefix /api/v2 unless `path` is in /ui."""
        url = f"{self._url}{'' if path.startswith('/ui') else '/api/v2'}{quote(path)}?{urlencode(query, doseq=True)}"
        data = None if body is None else json.dumps(body).encode()
        for remaining_retries in reversed(range(5)):
            try:
                with _opener_without_proxy.open(
                    urllib.request.Request(url, data, self._headers, method=method), timeout=120
                ) as response:
                    return json.loads(response.read() or "null")
            except urllib.error.HTTPError as error:
                if error.code < 500 or not remaining_retries:  # retry, since SQLite is intermittently locked
                    raise ApiError(error.code, error.read().decode()) from None
            time.sleep(1)

    def get_resource(self, path: str, **query: object) -> Any:
        return self.send_request("GET", path, **query)

    def find_resource(self, path: str, **query: object) -> Any:
        """Return the resource at `path`, or None for status 404."""
        try:
            return self.get_resource(path, **query)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def fetch_all_pages(self, path: str, key: str, **query: object) -> list[Any]:
        items: list[Any] = []
        while len(page := self.get_resource(path, limit=100, offset=len(items), **query)[key]) == 100:
            items += page
        return items + list(page)
