"""A wheel writer that needs no build backend, and a private package index server."""

import base64
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def write_wheel(directory, name, version="1.0", tag="py3-none-any", files=None):
    dist_info = f"{name}-{version}.dist-info"
    contents = {
        f"{name}.py": f"VERSION = {version!r}",
        f"{dist_info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{dist_info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(tag.endswith('any')).lower()}\nTag: {tag}\n",
        **(files or {}),
    }
    contents[f"{dist_info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{dist_info}/RECORD"])
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in contents.items():
            archive.writestr(member, content)
    return path


@contextmanager
def serve_private_index(directory, username, password):
    """Serve `directory`, which has a subdirectory for each package, behind Basic authentication. Yield its URL."""
    expected_authorization = "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()

    class AuthenticatingHandler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == expected_authorization:
                return super().send_head()
            return self.send_error(401)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(AuthenticatingHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
