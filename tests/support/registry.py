"""The part of the Schema Registry's REST interface that serializers and readers use.

It can be made to fail.
"""

import io
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import UUID

import fastavro

_FIRST_ID = 100  # lower ones are for `add`
_NOT_FOUND = 404, {"error_code": 40403, "message": "Schema not found"}


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.documents = {"/schemas/types": ["AVRO", "JSON", "PROTOBUF"]}
        self.in_contexts = {}  # by path and subject
        self.subjects = {}
        self.failing_with = None
        self.failing_under = "/"
        self.has_guids = self.serializes = True
        self.requests = 0
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, schema_id, schema, subject=None, **more):
        """With a subject, the schema is in a context that only that subject leads to."""
        path, document = f"/schemas/ids/{schema_id}", {"schema": json.dumps(schema), **more}
        if subject:
            self.in_contexts[path, subject] = document
        else:
            self.documents[path] = document

    def register(self, subject, request):
        versions = self.subjects.setdefault(subject, [])
        for document in versions:
            if document["schema"] == request["schema"]:
                return document
        number = _FIRST_ID + sum(map(len, self.subjects.values()))
        guid, version = str(UUID(int=number)), len(versions) + 1
        document = request | {"id": number, "guid": guid, "subject": subject, "version": version}
        versions.append(document)
        self.documents[f"/schemas/ids/{number}"] = document
        self.documents[f"/schemas/guids/{guid}"] = document
        self.documents[f"/subjects/{subject}/versions/{version}"] = document
        return document

    def look_up(self, path, query):
        if path.startswith("/schemas/guids/") and not self.has_guids:
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        document = self.in_contexts.get((path, query.get("subject")), self.documents.get(path))
        if not document:
            return _NOT_FOUND
        is_protobuf = isinstance(document, dict) and document.get("schemaType") == "PROTOBUF"
        if is_protobuf and not (self.serializes and query.get("format") == "serialized"):
            return 200, document | {"schema": 'syntax = "proto3";'}
        return 200, document


def framed(schema_id, schema, record):
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, schema, record)
    return b"\0" + schema_id.to_bytes(4) + payload.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        server.requests += 1
        if server.failing_with and url.path.startswith(server.failing_under):
            self._answer(server.failing_with, {"error_code": server.failing_with, "message": "no"})
        else:
            self._answer(*server.look_up(unquote(url.path), dict(parse_qsl(url.query))))

    def do_POST(self):
        subject = unquote(urlsplit(self.path).path.split("/")[2])
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, self.server.register(subject, request))

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
