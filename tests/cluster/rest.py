"""A small client of the REST API.

    admin = Rest.of(realm)                      # with the admin's certificate
    admin.post("/v1/tenants", name="acme")      # the reply's JSON; raises Refused on an error
    admin.with_token(token).request("GET", "/v1/status").status
"""

import contextlib
import dataclasses
import http.client
import json
import re
import ssl
import urllib.parse

from harness import PATIENCE_SEC, read_config


@dataclasses.dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def error(self):
        return self.json["error"]


class Refused(Exception):
    def __init__(self, response):
        super().__init__(f"{response.status}: {response.data.decode()}")
        self.status = response.status
        self.code = response.error["code"]
        self.message = response.error["message"]


class Rest:
    """Each request has a connection of its own, unless it is given one."""

    def __init__(self, address, authority, credential=None, token=None):
        """`authority` is PEM text, and `credential` a path."""
        self.address, self.authority = address, authority
        self.credential, self.token = credential, token
        self.context = ssl.create_default_context(cadata=authority)
        if credential:
            self.context.load_cert_chain(credential)

    @classmethod
    def of(cls, realm, mds=0):
        config = read_config(realm.config)
        credential = realm.config.parent / config["credential"]
        authority = re.findall(
            "-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n",
            credential.read_text(), re.S)[-1]
        return cls(config["mds"].split(",")[mds].strip(), authority, credential)

    def with_token(self, token):
        """None for a stranger."""
        return Rest(self.address, self.authority, token=token)

    def with_credential(self, path):
        return Rest(self.address, self.authority, credential=path)

    def connect(self):
        return http.client.HTTPSConnection(self.address, context=self.context,
                                           timeout=PATIENCE_SEC)

    def request(self, method, path, body=None, headers=None, connection=None):
        """`body` is bytes, or what JSON can hold. Any status is returned."""
        if not connection:
            with contextlib.closing(self.connect()) as own:
                return self.request(method, path, body, headers, own)
        headers = dict(headers or {})
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())

    def call(self, method, path, body=None, query=None):
        query = {key: json.dumps(value) if isinstance(value, bool) else value
                 for key, value in (query or {}).items()}
        response = self.request(
            method, path + ("?" + urllib.parse.urlencode(query) if query else ""), body)
        if response.status >= 400:
            raise Refused(response)
        return response.json

    def get(self, path, /, **query):
        return self.call("GET", path, query=query)

    def delete(self, path, /, **query):
        return self.call("DELETE", path, query=query)

    def post(self, path, /, **body):
        return self.call("POST", path, body)

    def put(self, path, /, **body):
        return self.call("PUT", path, body)

    def patch(self, path, /, **body):
        return self.call("PATCH", path, body)

    def all(self, path, key, /, **query):
        """The items under `key` on every page."""
        page = self.get(path, **query)
        items = page[key]
        while page["next"]:
            page = self.get(path, **query, after=page["next"])
            items += page[key]
        return items
