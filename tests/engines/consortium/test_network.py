"""Proxies and the two kinds of address. Every socket here is on a loopback address."""

import select
import socket
import socketserver
import threading
from contextlib import ExitStack

import pytest
from kit.consortium import done
from kit.hospitals import patients, write_sites
from kit.processes import free_ports

from dsml_flower import InputError
from dsml_flower.engines.consortium import network
from dsml_flower.engines.consortium.hosting import Host
from dsml_flower.engines.consortium.register import Register

PROXY = "http://127.0.0.1:3128"  # It is chosen, and never called.


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("https_proxy", "http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("no_proxy", "address", "direct"),
    [
        ("127.0.0.0/8", "127.1.2.3:8443", True),
        ("127.0.0.9/24", "127.0.0.1:8443", True),
        ("127.0.0.0/24", "127.0.1.1:8443", False),
        ("0.0.1", "127.0.0.11:8443", False),
        ("::1/128", "[::1]:8443", True),
        ("0:0:0:0:0:0:0:1", "[::1]:8443", True),
        ("[::1]", "[::1]:8443", True),
        ("[::1]:8443", "[::1]:8443", True),
        ("[::1]:443", "[::1]:8443", False),
        ("::1/128,fd00::/8", "127.0.0.1:8443", False),
        ("fd00::/8, 10.0.0.0/8  ::/64", "[::1]:8443", True),
        ("127.0.0.1:8443", "127.0.0.1:8443", True),
        ("10.0.0.0/8,.Example.org", "link.example.org:8443", True),
        ("*.example.org", "link.example.org:8443", True),
        ("https://link.example.org", "link.example.org:8443", True),
        ("ample.org,10.0.0.0/99,[,::/", "link.example.org:8443", False),
        ("localhost,*", "link.example.org:8443", True),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(no_proxy, address, direct, monkeypatch):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert network.proxy_for(address) is None
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    assert network.proxy_for(address) == (None if direct else PROXY)


@pytest.fixture
def join(tmp_path):
    """Make a consortium at an address, and let a site join it."""
    (file,) = write_sites(tmp_path, {"a": patients()})

    def join(address, *flags):
        done("consortium", "init", tmp_path / "hub", "--address", address, *flags)
        done("consortium", "invite", tmp_path / "hub", "a", "--out", tmp_path)
        stack.callback(Host.if_free(Register(tmp_path / "hub")).stop)
        return done("site", "join", tmp_path / "a.invite", tmp_path / "a", "--data", file)

    with ExitStack() as stack:
        yield join


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        ("127.0.0.1", {"NO_PROXY": "::1/128,fd00::/8"}),
        ("127.0.0.1", {"NO_PROXY": "127.0.0.0/8", "HTTPS_PROXY": "http://127.0.0.1:{closed}"}),
        ("[::1]", {"NO_PROXY": "::1/128", "ALL_PROXY": "http://127.0.0.1:{closed}"}),
        ("localhost", {"HTTP_PROXY": "ftp://127.0.0.1:{closed}"}),
    ],
)
def test_a_site_that_needs_no_proxy_joins(join, host, settings, monkeypatch):
    port, closed = free_ports(2)
    for name, value in settings.items():
        monkeypatch.setenv(name, value.format(closed=closed))
    assert "Joined" in join(f"{host}:{port}")


def test_a_proxy_is_given_an_ipv6_address_in_brackets(join, monkeypatch):
    (port,), heads = free_ports(1), []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(4096).decode().splitlines()[:2])
            with socket.create_connection(("::1", port)) as far:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (ready := select.select([far, self.request], [], [])[0][0]).recv(65536):
                    (far if ready is self.request else self.request).sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
        join(f"[::1]:{port}")
    assert heads == [[f"CONNECT [::1]:{port} HTTP/1.1", f"Host: [::1]:{port}"]]


def test_an_ipv6_listener_takes_ipv4_too(join):
    """This is 127.0.0.1 in IPv6's spelling. It needs the same option as `[::]`, and opens no port to others."""
    (port,) = free_ports(1)
    assert "Joined" in join(f"127.0.0.1:{port}", "--listen", f"[::ffff:7f00:1]:{port}")


def test_a_name_with_only_an_ipv6_address_is_served_and_reached(join, monkeypatch):
    look_up, (port,) = socket.getaddrinfo, free_ports(1)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **named: look_up("::1", *rest, **named))
    assert "Joined" in join(f"link.test:{port}", "--listen", f"link.test:{port}")


@pytest.mark.parametrize(
    ("address", "listen"),
    [
        ("link.example.org:8443", "[::]:8443"),
        ("[2001:db8::1]:8443", "[::]:8443"),
        ("192.0.2.1:8443", "0.0.0.0:8443"),
        ("[::1]:8443", "[::1]:8443"),
        ("localhost:8443", "localhost:8443"),
    ],
)
def test_the_usual_listener_takes_whatever_the_address_may_be(address, listen, tmp_path):
    assert Register.create(tmp_path, address, None, None).settings.listen == listen


def test_a_name_without_an_address_is_told(monkeypatch):
    def unknown(*arguments, **named):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(InputError, match="that name has no address"):
        network.listeners("link.test:8443")
