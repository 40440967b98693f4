"""A real NameNode and DataNode. filebell is an ordinary user; the other client is the superuser."""

import posixpath
import secrets
from contextlib import contextmanager
from urllib.parse import quote

import httpx
import pytest

from tests.support.stores import Store
from tests.support.stores._relayed import Relay, RelayFaults

MARKS = [pytest.mark.hdfs]


class WebHdfsStore(RelayFaults, Store):
    impossible_characters = "\udcf1"

    def __init__(self, server, link, client):
        self.server, self.link, self._client = server, link, client
        name = secrets.token_hex(6)
        self.root = f"{server.path}/{name}"
        self.url, self.options = f"{server.through(link).url}/{name}", {"user": "feeds"}
        self._make_folder("")

    def call(self, method, operation, path, content=None, **query):
        address = f"http://{self.server.host}:{self.server.port}/webhdfs/v1"
        query = {"op": operation, "user.name": self.server.username, **query}
        url = address + quote(posixpath.join(self.root, path))
        answer = self._client.request(method, url, params=query)
        if answer.is_redirect:
            # The DataNode of Hadoop 2.7 decodes a path twice.
            place = answer.headers["location"].replace("%25", "%2525")
            answer = self._client.request(method, place, content=content)
        return answer.raise_for_status()

    def _make_folder(self, folder):
        if folder:
            self._make_folder(posixpath.dirname(folder))
        self.call("PUT", "MKDIRS", folder, permission="777")

    def put(self, path, data=b"data"):
        self._make_folder(posixpath.dirname(path))
        self.call("PUT", "CREATE", path, data, overwrite="true")

    def delete(self, path):
        self.call("DELETE", "DELETE", path)

    def contents(self, folder=""):
        found = {}
        for status in self.call("GET", "LISTSTATUS", folder).json()["FileStatuses"]["FileStatus"]:
            path = posixpath.join(folder, status["pathSuffix"])
            if status["type"] == "DIRECTORY":
                found.update(self.contents(path))
            else:
                found[path] = self.call("GET", "OPEN", path).content
        return found

    def set_modified(self, path, seconds):
        self.call("PUT", "SETTIMES", path, modificationtime=int(seconds * 1000))

    @contextmanager
    def denied(self, folder):
        self.call("PUT", "SETPERMISSION", folder, permission="700")
        try:
            yield
        finally:
            self.call("PUT", "SETPERMISSION", folder, permission="777")

    def wrong_credentials(self):
        # Without Kerberos anyone is believed, but not everyone may act for another.
        return {**self.options, "proxy_to": "someone"}, None


@contextmanager
def open_store(request, tmp_path):
    server = request.getfixturevalue("hdfs")
    with Relay(server.port) as link, httpx.Client(timeout=60) as client:
        yield WebHdfsStore(server, link, client)
