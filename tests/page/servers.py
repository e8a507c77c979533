"""Loopback stand-ins for what lies outside the app."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LARGER_ANSWER = ["It is **so**. ", "<script>window.ran = true</script> ", "![x](http://127.0.0.1:9/x.png)"]


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", kind="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())


class LargerModel(Quiet):
    """An OpenAI-compatible endpoint. `server.manner` says whether it answers, refuses, stalls or breaks off."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append({"path": self.path, "key": self.headers["Authorization"], **request})
        manner = self.server.manner
        if manner == "refuses":
            return self.reply(401, json.dumps({"error": f"Bad key {self.headers['Authorization']}"}))
        self.reply(200, kind="text/event-stream")
        if manner == "stalls":
            return time.sleep(5)
        with suppress(ConnectionError):
            for text in LARGER_ANSWER:
                self.chunk({"content": text}, None)
                if manner == "breaks off":
                    return None
            self.chunk({}, "stop")
            self.wfile.write(b"data: [DONE]\n\n")
        return None

    def chunk(self, delta, reason):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


class Outside(Quiet):
    """A hub or a proxy that notes each request, and refuses it or never answers."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        time.sleep(600) if self.server.manner == "stalls" else self.reply(403)

    do_HEAD = do_POST = do_CONNECT = do_GET


class Host(Quiet):
    """The page around a Space: another origin, a sandboxed frame, and the hash passed on at each load."""

    def do_GET(self):
        rights = "allow-downloads allow-forms allow-modals allow-popups allow-same-origin allow-scripts"
        frame = f'<iframe sandbox="{rights}" allow="clipboard-write" width="1280" height="720"></iframe>'
        script = (
            f"<script>document.querySelector('iframe').src = '{self.server.manner}/' + location.hash</script>"
        )
        self.reply(200, f'<body style="margin: 0">{frame}{script}')


@contextmanager
def serving(handler, manner=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.manner, server.seen, server.url = manner, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def routed_through(server):
    """An environment in which whatever is not for loopback reaches `server` instead."""
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), server.url)
    return {**proxies, "no_proxy": "127.0.0.1,localhost", "NO_PROXY": "127.0.0.1,localhost"}
