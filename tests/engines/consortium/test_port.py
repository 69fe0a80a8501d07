"""The coordinator's port, as sites and strangers meet it."""

import json
import select
import socket
import socketserver
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from flwr.app import RecordDict
from kit.consortium import Members, done
from kit.hospitals import patients
from kit.processes import free_ports, wait_until
from kit.running import command

from dsml_flower.engines.consortium import certificates, hosting, protocol
from dsml_flower.engines.consortium.connection import NoContact
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.protocol import PRESENCE, PULL, PUSH
from dsml_flower.engines.consortium.relay import opened, parcel_of, reply_to
from dsml_flower.engines.consortium.site_loop import SiteLoop
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY, Reply

HELLO = b'{"release": "0"}'


@pytest.fixture
def quiet(tmp_path):
    """Two sites have joined, and the test speaks for them."""
    with Members(tmp_path, {"a": patients(), "b": patients(seed=1)}, serving=False) as members:
        yield members


def tls_of(members):
    return ssl.create_default_context(cadata=certificates.public_authority(members.folder))


def asked(members, site):
    line = members.enter_context(closing(Line(members.register, 7, 5)))
    with task_identity():
        line.send(parcel := parcel_of(RecordDict(), QUERY, site, 7))
    return line, parcel


def test_every_other_route_is_refused_and_ours_need_a_signature(quiet):
    from flwr.superlink.main import create_app

    flowers = list(create_app().openapi()["paths"])
    ours = [f"{PULL}/", f"{PULL}?a", f"/{PULL}", PULL.upper(), PULL.replace("p", "%70"), "/", "/docs"]
    assert len(flowers) > 60 and "/v1/fleet/get-fab" in flowers
    with httpx.Client(verify=tls_of(quiet)) as client:
        base = f"https://127.0.0.1:{quiet.port}"
        assert {client.post(base + route).json()["why"] for route in (*flowers, *ours)} == {"route"}
        assert client.get(base + PULL).status_code == 403
        for route in (PRESENCE, PULL, PUSH):
            assert client.post(base + route, headers={protocol.SITE: "a"}).json()["why"] == "key"
        assert client.post(base + protocol.JOIN, content=bytes(5000)).status_code == 413
        assert client.post(base + PUSH, content=iter([b"x"])).status_code == 413
        failed = [client.post(base + protocol.JOIN, content=b"{}").status_code for _ in range(21)]
        assert failed[0] == 400 and 429 in failed


def test_a_site_speaks_only_as_itself_and_only_in_reply(quiet):
    (line, parcel), a = asked(quiet, "b"), quiet.connection("a")
    for caller, id, why in (
        (a, parcel.id, "unasked"),
        (a, "0" * 32, "unasked"),
        (quiet.connection("a", site="b"), parcel.id, "key"),
    ):
        with pytest.raises(NoContact) as refusal:
            caller.call(PUSH, b"reply", id)
        assert refusal.value.why == why
    b = quiet.connection("b")
    request, id = b.call(PULL)
    b.call(PUSH, reply_to(request, lambda *_: wire.encode_reply(Reply(), wire.Stamp("a", 0))), id)
    assert "it answered as 'a'" in opened("b", line.receive(5)[parcel.id]).reason
    assert "no Flower message" in opened("b", b"\xff\xff").reason


def test_a_broken_upload_is_asked_for_again_but_not_for_ever(quiet):
    (line, parcel), a = asked(quiet, "a"), quiet.connection("a")
    assert a.call(PULL) == (parcel.body, parcel.id)
    headers = protocol.signed(a._key, "a", PUSH, parcel.id) | {"host": "x", "content-length": "1000"}
    with tls_of(quiet).wrap_socket(
        socket.create_connection(("127.0.0.1", quiet.port)), server_hostname="127.0.0.1"
    ) as half:
        lines = [f"POST {PUSH} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", "half"]
        half.sendall("\r\n".join(lines).encode())
        assert a.call(PULL) == (parcel.body, parcel.id)
        a.call(PUSH, b"whole", parcel.id)
    assert line.receive(5) == {parcel.id: b"whole"}
    line, parcel = asked(quiet, "a")
    assert [a.call(PULL)[1] for _ in range(6)] == [parcel.id] * 5 + [""]
    assert "5 times and never answered" in line.receive(5)[parcel.id]


def test_strangers_cannot_hold_the_port(quiet, monkeypatch):
    monkeypatch.setattr(hosting, "MAX_STRANGERS", 3)
    monkeypatch.setattr(hosting, "STRANGER_SECONDS", 1.0)
    tls, address = tls_of(quiet), ("127.0.0.1", quiet.port)
    for _ in range(8):
        quiet.enter_context(tls.wrap_socket(socket.create_connection(address), server_hostname="127.0.0.1"))
    quiet.connection("a").call(PRESENCE, HELLO)
    connections = quiet.host._server.server_state.connections
    assert len(connections) <= 4
    wait_until(lambda: len(connections) == 1, "the strangers to be dropped", 10)


def test_an_invitation_admits_one_key_and_expires(quiet, tmp_path):
    def join(invitation, folder):
        return command("site", "join", invitation, tmp_path / folder, "--data", quiet.files["a"])

    assert join(tmp_path / "a.invite", "a").status == 0
    assert "already been used" in join(tmp_path / "a.invite", "thief").err
    assert "is no site's folder" in command("site", "status", tmp_path / "thief").err
    expired = quiet.invite("c", "--days", "0")
    assert "expired on" in join(expired, "c").err
    expired.write_text(json.dumps(json.loads(expired.read_text()) | {"expires": "2999-01-01T00:00:00Z"}))
    assert "has expired" in join(expired, "c").err
    withdrawn = quiet.invite("d")
    done("consortium", "remove", quiet.folder, "d")
    assert "withdrawn or replaced" in join(withdrawn, "d").err
    assert "not an invitation" in join(quiet.files["a"], "e").err
    assert command("consortium", "invite", quiet.folder, "../x", "--out", tmp_path).status == 2
    secrets = [
        tmp_path / "a.invite",
        tmp_path / "a/membership.json",
        tmp_path / "a/site-key.json",
        *quiet.folder.glob("*.pem"),
    ]
    assert {path.stat().st_mode & 0o077 for path in (*secrets, quiet.folder)} == {0}


def test_a_file_that_cannot_be_read_uses_up_nothing(quiet, tmp_path):
    (tmp_path / "old.csv").write_bytes(patients().assign(ward="Zürich").to_csv(index=False).encode("cp1252"))
    join = ("site", "join", quiet.invite("c"), tmp_path / "c", "--data", f"wards={tmp_path / 'old.csv'}")
    assert "--encoding" in command(*join).err and not (tmp_path / "c").exists()
    assert "Table 'wards': 120 rows" in done(*join, "--encoding", "cp1252")
    assert json.loads(done("consortium", "status", quiet.folder, "--json"))["sites"][2]["tables"] == ["wards"]


def test_each_fault_has_its_own_message(quiet, tmp_path, monkeypatch):
    def told(**changes):
        with pytest.raises(NoContact) as failure:
            quiet.connection("a", **changes).call(PRESENCE, HELLO)
        return str(failure.value)

    done("consortium", "init", tmp_path / "other", "--address", f"127.0.0.1:{quiet.port}")
    assert "is not this consortium's" in told(authority=certificates.public_authority(tmp_path / "other"))
    assert "firewall may block" in told(address=f"127.0.0.1:{free_ports(1)[0]}")
    assert "another program has that port" in command("consortium", "serve", tmp_path / "other").err
    with monkeypatch.context() as patch:
        patch.setattr(protocol, "time", SimpleNamespace(time=lambda: time.time() - 3600))
        assert "This machine's clock is" in told()
    quiet.start("b")
    assert "already serving" in command("site", "serve", tmp_path / "b").err
    with monkeypatch.context() as patch:
        patch.setattr(protocol, "PROTOCOL", 99)
        loop = SiteLoop(tmp_path / "a", print)
        loop._beat(loop._presence())
        assert "Install the same release" in loop._trouble
        patch.setattr(protocol, "FLOWER", "1.4")
        assert "'consortium' extra" in command("site", "status", tmp_path / "a").err
    done("consortium", "remove", quiet.folder, "a")
    assert "refuses this site's key" in told()


def test_a_certificate_renews_under_a_running_server(quiet):
    def works():
        try:
            return quiet.connection("a").call(PRESENCE, HELLO) and "yes"
        except NoContact as failure:
            return str(failure)

    certificates.issue(quiet.folder, "127.0.0.1", 20)
    assert "consortium renew" in done("consortium", "status", quiet.folder)
    certificates.issue(quiet.folder, "127.0.0.1", -1)
    wait_until(lambda: "certificate has expired" in works(), "the old certificate", 10)
    done("consortium", "renew", quiet.folder)
    wait_until(lambda: works() == "yes", "the new certificate", 10)
    assert "consortium renew" not in done("consortium", "status", quiet.folder)


def test_a_site_calls_through_https_proxy(quiet, monkeypatch):
    tunnels = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            tunnels.append(self.request.recv(4096).split()[:2])
            with socket.create_connection(("127.0.0.1", quiet.port)) as far:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (ready := select.select([far, self.request], [], [])[0][0]).recv(65536):
                    (far if ready is self.request else self.request).sendall(data)

    proxy = quiet.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Tunnel))
    threading.Thread(target=proxy.handle_request, daemon=True).start()
    for name in ("NO_PROXY", "no_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
    quiet.connection("a").call(PRESENCE, HELLO)
    assert tunnels == [[b"CONNECT", f"127.0.0.1:{quiet.port}".encode()]]
    for unusable in ("ftp://127.0.0.1:1", "http://127.0.0.1:port"):
        monkeypatch.setenv("HTTPS_PROXY", unusable)
        assert "Write it as http://HOST:PORT" in command("site", "serve", quiet.root / "a").err


def test_a_copy_of_a_site_is_told_and_a_held_call_ends_quietly(quiet, caplog):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(quiet.connection("a").call, PULL)
        wait_until(lambda: "a" in quiet.host._hub._wake, "the first call", 10)
        pool.submit(quiet.connection("a").call, PULL)
        assert "a copy of its folder" in str(first.exception(10))
        quiet.host.stop()
    assert [record for record in caplog.records if record.name.startswith("uvicorn")] == []
