import html
import http.cookiejar
import re
import urllib.parse
import urllib.request
from typing import NamedTuple


class Page(NamedTuple):
    status: int
    headers: object
    text: str


class _AsItComes(urllib.request.HTTPErrorProcessor):
    def http_response(self, request, response):
        return response

    https_response = http_response


class Browser:
    """Cookies and forms over real HTTP. It follows no redirect and uses no proxy."""

    def __init__(self, origin, tls=None):
        self.origin, self.cookies = origin, http.cookiejar.CookieJar()
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=tls),
            urllib.request.HTTPCookieProcessor(self.cookies),
            _AsItComes,
        )

    def get(self, path, headers=None, data=None):
        request = urllib.request.Request(urllib.parse.urljoin(self.origin, path), data, headers or {})
        with self._opener.open(request, timeout=60) as response:
            return Page(response.status, response.headers, response.read().decode())

    def fill(self, path, headers=None, **fields):
        """Load a form and return a function that submits it."""
        page = self.get(path).text
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
        action = re.findall(r'<form method="post" action="([^"]+)"', page)[-1]
        action = urllib.parse.urljoin(urllib.parse.urljoin(self.origin, path), html.unescape(action))
        return lambda: self.get(action, headers, urllib.parse.urlencode(hidden | fields).encode())

    def submit(self, path, headers=None, **fields):
        return self.fill(path, headers, **fields)()
