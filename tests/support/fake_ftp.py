"""An FTP server that says what a test tells it to, and remembers what it was asked."""

import socket
import socketserver
import threading
from contextlib import suppress

_USUAL = {
    "USER": "331 Password, please",
    "PASS": "230 Welcome",
    "TYPE": "200 Binary",
    "PWD": '257 "/"',
    "CWD": "250 Here",
}


class FakeFtp(socketserver.ThreadingTCPServer):
    """`replies` go by whole line, or else by verb. Bytes are sent on a data connection, and a pair
    also gives the closing reply."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Conversation)
        self.url = f"ftp://feeds:test-password@127.0.0.1:{self.server_address[1]}/"
        self.replies, self.lines = dict(_USUAL), []
        self.greet = lambda: "220 Hello"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Conversation(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as self.passive:
            self.say(self.server.greet())
            for line in self.rfile:
                self.server.lines.append(text := line.removesuffix(b"\r\n").decode("latin-1"))
                self.answer(text, text.partition(" ")[0])

    def answer(self, line, verb):
        replies = self.server.replies
        reply = replies.get(line, replies.get(verb, "502 Not implemented"))
        reply = reply() if callable(reply) else reply
        if verb == "PASV":
            # Not the address that the client reached, as behind NAT.
            high, low = divmod(self.passive.getsockname()[1], 256)
            reply = f"227 Passive (127,9,9,9,{high},{low})"
        elif verb in ("LIST", "MLSD", "RETR"):
            with self.passive.accept()[0] as data:
                if not isinstance(reply, str):
                    content, reply = reply if isinstance(reply, tuple) else (reply, "226 Done")
                    self.say("150 Here it comes")
                    data.sendall(content)
        self.say(reply)

    def say(self, reply):
        self.wfile.write(f"{reply}\r\n".encode("latin-1"))
