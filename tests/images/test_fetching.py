"""Images by URL. Two servers on loopback play a public host and a private one."""

import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lastword.core.caller import calling
from lastword.core.errors import DisconnectedError, RequestError
from lastword.core.images import Image
from lastword.images import fetching
from lastword.images.sources import MediaAccess, download

ALLOWED = MediaAccess(fetches_urls=True)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.path)
        _, action, argument = self.path.split("/", 2)
        self.send_response(
            {"to": 302, "loop": 302, "status": int(argument) if argument.isdigit() else 0}.get(action, 200)
        )
        self.send_header("Location", self.path if action == "loop" else argument)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"picture")
            while action == "endless":
                self.wfile.write(bytes(1 << 16))
            if action == "silent":
                self.rfile.read(1)

    def log_message(self, *_):
        pass


@pytest.fixture
def hosts(monkeypatch):
    """Only while a connection goes to the first server's port does its address count as public."""
    with ExitStack() as stack:
        public, private = (stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) for _ in range(2))
        for server in (public, private):
            server.visits, server.url = [], f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        checked = fetching._public_socket

        def connect(target):
            with monkeypatch.context() as patch:
                if target[4][1] == public.server_port:
                    patch.setattr(fetching, "is_public", lambda _: True)
                return checked(target)

        monkeypatch.setattr(fetching, "_public_socket", connect)
        yield public, private


def refuse(image, cause):
    raise RequestError(f"{image.field}: {cause}")


def fetch(*urls, access=ALLOWED):
    return list(download([Image(url, f"part {number}") for number, url in enumerate(urls)], access, refuse).values())


def test_nothing_is_fetched_without_the_flag(hosts):
    with pytest.raises(RequestError, match="part 0: no URL is fetched without --media-urls"):
        fetch(f"{hosts[0].url}/get/a", access=MediaAccess())
    assert not hosts[0].visits


def test_a_public_host_is_read_through_its_redirects(hosts):
    url = hosts[0].url
    assert fetch(f"{url}/get/a", f"{url}/to/{url}/get/b") == [b"picture"] * 2


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "[::ffff:7f00:1]"])
def test_a_private_host_is_never_reached(hosts, name):
    public, private = hosts
    url = f"http://{name}:{private.server_port}/get/a"
    for way in (url, f"{public.url}/to/{url}"):
        with pytest.raises(
            RequestError, match="part 1: its URL cannot be fetched: " + ("" if "[" in name else "only public")
        ):
            fetch(f"{public.url}/get/a", way)
    assert not private.visits


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("status/404", "answered with status 404"),
        ("loop/", "redirects too often"),
        ("endless/", "an image may have at most"),
        ("to/file:///picture.png", "cannot be fetched"),
    ],
)
def test_a_bad_host_is_given_up(hosts, path, cause):
    with pytest.raises(RequestError, match=cause):
        fetch(f"{hosts[0].url}/{path}")


def test_a_silent_host_is_given_up(hosts, monkeypatch):
    monkeypatch.setattr(fetching, "SECONDS", 0.2)
    with pytest.raises(RequestError, match="it took over"):
        fetch(f"{hosts[0].url}/silent/")


def test_a_failure_may_spare_the_other_downloads(hosts):
    bad, good, causes = Image(f"{hosts[0].url}/status/404"), Image(f"{hosts[0].url}/get/a"), {}
    assert download([bad, good], ALLOWED, causes.__setitem__) == {good: b"picture"}
    assert causes == {bad: "its URL answered with status 404"}


def test_a_download_ends_when_its_client_leaves(hosts):
    with calling() as caller:
        caller.leave()
        with pytest.raises(DisconnectedError):
            fetch(f"{hosts[0].url}/silent/a")


def test_which_addresses_are_public():
    private = (
        "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fe80::1 fd00::1"
    )
    private += " fec0::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1"
    assert not list(filter(fetching.is_public, private.split()))
    assert all(map(fetching.is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))
