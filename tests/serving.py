"""A web server on loopback, for downloads."""

import functools
import http.server
import os
import threading
from contextlib import contextmanager
from unittest import mock


@contextmanager
def start_server(directory):
    """Gives the folder's address."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        mock.patch.dict(os.environ, no_proxy="127.0.0.1"),
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
