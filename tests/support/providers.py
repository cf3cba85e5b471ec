"""Stand-ins for Resend and Postmark, written from their published contracts."""

import json
import threading
import time
import uuid
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

KEY = "test-api-key"


class StandIn:
    """Each entry of `script` decides the fate of one POST.

    "lose" hangs up before taking the mail, "drop" after, "hang" takes it and never answers in time,
    "trickle" answers a byte at a time, and a (status, body) pair is answered as it stands.
    """

    def __init__(self, tls=None):
        self.mails, self.posts, self.script = [], [], deque()
        self.lock = threading.Lock()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                with owner.lock:
                    owner.posts.append((self.headers, body))
                    fate = owner.script.popleft() if owner.script else None
                    if fate != "lose":
                        answer = fate if isinstance(fate, tuple) else owner.take(self.path, self.headers, body)
                if fate == "hang":
                    time.sleep(3)
                elif fate == "trickle":
                    for byte in b"HTTP/1.1 200 OK\r\n" + b"X: y\r\n" * 20:
                        self.wfile.write(bytes([byte]))
                        time.sleep(0.1)
                if isinstance(fate, str):
                    self.close_connection = True
                else:
                    self.answer(*answer)

            def do_GET(self):
                url = urlsplit(self.path)
                self.answer(*owner.get(url.path, self.headers, parse_qs(url.query)))

            def answer(self, status, body, headers=()):
                content = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in [*headers, ("Content-Length", len(content))]:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 100

            def handle_error(self, *_):
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Resend(StandIn):
    def __init__(self, tls=None):
        super().__init__(tls)
        self.keys, self.per_second, self._recent = {}, None, deque()

    def get(self, path, headers, query):
        if headers["Authorization"] != f"Bearer {KEY}":
            return 403, {"name": "invalid_api_key", "message": "API key is invalid"}
        return 401, {"name": "restricted_api_key", "message": "This API key is restricted to only send emails"}

    def take(self, path, headers, body):
        if path != "/emails" or not headers["User-Agent"]:
            return 403, {"name": "forbidden"}
        if headers["Authorization"] != f"Bearer {KEY}":
            return 403, {"name": "invalid_api_key", "message": "API key is invalid"}
        while self._recent and self._recent[0] < time.monotonic() - 1:
            self._recent.popleft()
        if self.per_second and len(self._recent) >= self.per_second:
            return 429, {"name": "rate_limit_exceeded"}, [("retry-after", "1")]
        self._recent.append(time.monotonic())
        if not {"from", "to", "subject"} <= json.loads(body).keys():
            return 422, {"name": "missing_required_field", "message": "Missing `to` field."}
        key = headers["Idempotency-Key"]
        if key not in self.keys:
            self.keys[key] = body, str(uuid.uuid4())
            self.mails.append(json.loads(body))
        first_body, mail_id = self.keys[key]
        return (200, {"id": mail_id}) if body == first_body else (409, {"name": "invalid_idempotent_request"})


class Postmark(StandIn):
    def __init__(self, tls=None):
        super().__init__(tls)
        self.searches, self.search_mode, self.status = [], "indexed", "sent"
        self.bounces = []

    def take(self, path, headers, body):
        if path != "/email" or headers["X-Postmark-Server-Token"] != KEY:
            return 401, {"ErrorCode": 10, "Message": "Bad token"}
        if not {"From", "To"} <= json.loads(body).keys():
            return 422, {"ErrorCode": 300, "Message": "Zero recipients specified"}
        self.mails.append(json.loads(body) | {"MessageID": str(uuid.uuid4())})
        return 200, {"MessageID": self.mails[-1]["MessageID"], "ErrorCode": 0, "Message": "OK"}

    def get(self, path, headers, query):
        if headers["X-Postmark-Server-Token"] != KEY:
            return 401, {"ErrorCode": 10, "Message": "Bad token"}
        return (self.list_bounces if path == "/bounces" else self.search)(query)

    def bounce(self, mail, kind, code):
        bounce = {"Type": kind, "TypeCode": code, "MessageID": mail["MessageID"], "Details": f"No {mail['To']} here"}
        self.bounces.insert(0, bounce)

    def list_bounces(self, query):
        if "offset" not in query or not 0 < int(query.get("count", [0])[0]) <= 500:
            return 422, {"ErrorCode": 1000}
        return 200, {"TotalCount": len(self.bounces), "Bounces": self.bounces}

    def search(self, query):
        self.searches.append(query)
        if self.search_mode == "slow":
            time.sleep(3)
        if self.search_mode == "broken":
            return 500, b"oops"
        found = [mail for mail in self.mails if [mail["Metadata"]["attempt"]] == query["metadata_attempt"]]
        if self.search_mode == "unfiltered":
            found = self.mails
        elif self.search_mode != "indexed" or query.get("status", ["sent"]) != [self.status]:
            found = []
        return 200, {"TotalCount": len(found), "Messages": found}
