"""The part of the Schema Registry's REST interface that readers use. It can be made to fail."""

import io
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fastavro


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.documents = {}
        self.failing_with = None
        Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, schema_id, schema, **more):
        self.documents[f"/schemas/ids/{schema_id}"] = {"schema": json.dumps(schema), **more}


def framed(schema_id, schema, record):
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, schema, record)
    return b"\0" + schema_id.to_bytes(4) + payload.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        document = self.server.documents.get(self.path.partition("?")[0])
        status, body = (200, document) if document else (404, {"error_code": 40403, "message": ""})
        if self.server.failing_with:
            status = self.server.failing_with
            body = {"error_code": status, "message": "failing"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
