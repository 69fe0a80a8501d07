"""A slow line only makes a message slow, and a dead one is noticed. The limits are scaled down to match."""

import asyncio
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kit.consortium import Members
from kit.hospitals import patients
from kit.processes import wait_until
from kit.slow_line import SlowLine

from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.connection import NoContact
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.protocol import PRESENCE, PULL, PUSH
from dsml_flower.engines.consortium.relay import Parcel

PATIENCE_SECONDS = 1.0
RATE = 4_000_000  # bytes a second
LARGE = os.urandom(12_000_000)  # It outlasts every limit, and is more than the system's buffers hold.


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    sites = {name: patients() for name in "abc"}
    with (
        Members(tmp_path_factory.mktemp("slow"), sites, serving=False) as members,
        pytest.MonkeyPatch.context() as patch,
    ):
        for limit in ("STALL_SECONDS", "OFFLINE_SECONDS"):
            patch.setattr(protocol, limit, PATIENCE_SECONDS)
        for pause in ("PULL_SECONDS", "BEAT_SECONDS"):
            patch.setattr(protocol, pause, PATIENCE_SECONDS / 2)
        patch.setattr(asyncio.constants, "SSL_SHUTDOWN_TIMEOUT", 0.01)
        members.host.stop()
        members.open_port()  # with these limits
        yield members


def trip(members, site, request, reply, hoarding=False):
    """The site makes no other call meanwhile, as if the message left no room for one."""
    relay = members.enter_context(SlowLine(members.port, RATE, hoarding))
    connection = members.connection(site, address=relay.address)
    parcel = Parcel(site, secrets.token_hex(16), request)

    def answer():
        while not (pulled := connection.call(PULL))[0]:
            pass
        connection.call(PUSH, reply, pulled[1])
        return pulled[0]

    connection.call(PRESENCE, b'{"release": "0"}')
    with ThreadPoolExecutor() as pool, closing(Line(members.register, secrets.randbits(63), PATIENCE_SECONDS)) as line:
        received = pool.submit(answer)
        replies = line.carry([parcel], 2 * PATIENCE_SECONDS)
        return received.result() == request and replies == {parcel.id: reply}


def test_a_request_and_a_reply_may_take_longer_than_every_limit(members):
    with ThreadPoolExecutor() as pool:
        down = pool.submit(trip, members, "a", LARGE, b"small")
        up = pool.submit(trip, members, "b", b"small", LARGE)
        up_through_a_proxy = pool.submit(trip, members, "c", b"small", LARGE, hoarding=True)
    assert (down.result(), up.result(), up_through_a_proxy.result()) == (True, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["up", "down"])
def test_both_ends_notice_a_line_that_dies_and_the_request_stays(members, direction, caplog):
    relay, hub = members.enter_context(SlowLine(members.port, RATE)), members.host._hub
    connection = members.connection("a", address=relay.address)
    parcel = Parcel("a", secrets.token_hex(16), LARGE)
    with ThreadPoolExecutor() as pool, closing(Line(members.register, 7, 5)) as line:
        line.send(parcel)
        wait_until(lambda: parcel.id in hub.waiting["a"], "the request", 10)
        call = pool.submit(connection.call, *((PUSH, LARGE, parcel.id) if direction == "up" else (PULL,)))
        wait_until(lambda: hub.transferring, "the transfer", 10)
        relay.go_dead()
        assert isinstance(call.exception(20), NoContact)
        wait_until(lambda: not hub.transferring, "the coordinator to hang up", 20)
        assert members.connection("a").call(PULL) == (LARGE, parcel.id)
    assert [record for record in caplog.records if record.name.startswith("uvicorn")] == []


def test_an_upload_stops_when_its_study_ends(members):
    relay, hub = members.enter_context(SlowLine(members.port, RATE / 10)), members.host._hub
    parcel = Parcel("b", secrets.token_hex(16), b"small")
    with ThreadPoolExecutor() as pool:
        with closing(Line(members.register, 8, 5)) as line:
            line.send(parcel)
            wait_until(lambda: parcel.id in hub.waiting["b"], "the request", 10)
            call = pool.submit(members.connection("b", address=relay.address).call, PUSH, LARGE, parcel.id)
            wait_until(lambda: hub.transferring, "the transfer", 10)
        assert isinstance(call.exception(20), NoContact)
    assert relay.carried["up"] < len(LARGE) / 2
