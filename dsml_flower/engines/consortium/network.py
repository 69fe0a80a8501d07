"""Where the coordinator listens, and whether a site calls it through a proxy. IPv4 and IPv6 are treated alike."""

import errno
import ipaddress
import os
import socket
import urllib.request
from contextlib import suppress

from dsml_flower.engines.consortium import protocol
from dsml_flower.support.errors import InputError

_NOT_ON_THIS_MACHINE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


def usual_listen(address: str) -> str:
    """Where to listen for sites that call `address`. One that only this machine can call opens no port to others."""
    host, port = protocol.host_and_port(address)
    ip = protocol.ip_of(host)
    if host == "localhost" or (ip and ip.is_loopback):
        return address
    if ip and ip.version == 4:
        return f"0.0.0.0:{port}"
    return f"[::]:{port}"  # A name may have either kind of address.


def listeners(address: str) -> list[socket.socket]:
    """Return a listening socket for each address of the host that this machine has. `[::]` takes IPv4 too."""
    host, port = protocol.host_and_port(address)
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    try:
        endpoints = dict.fromkeys(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (socket.gaierror, UnicodeError):
        raise _cannot_listen(address, "that name has no address") from None
    opened: list[socket.socket] = []
    for family, _, _, _, endpoint in endpoints:
        dual_stack = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        try:
            opened.append(socket.create_server(endpoint, family=family, dualstack_ipv6=dual_stack))
        except OSError as error:
            if error.errno in _NOT_ON_THIS_MACHINE:
                continue
            for listener in opened:
                listener.close()
            taken = error.errno == errno.EADDRINUSE
            cause = "another program has that port" if taken else os.strerror(error.errno or 0)
            raise _cannot_listen(address, cause) from None
    if not opened:
        raise _cannot_listen(address, "this machine does not have that address")
    for listener in opened:  # Its connections inherit these.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        limit_unsent_bytes(listener)
    return opened


def _cannot_listen(address: str, cause: str) -> InputError:
    return InputError(f"Cannot listen on {address}: {cause}. The address is 'listen' in consortium.json.")


def limit_unsent_bytes(connection: socket.socket) -> None:
    """Keep the system's queue for this socket short, so that a slow line does not look dead.

    The system would otherwise queue megabytes, and take no more until a third has gone.
    """
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * protocol.PIECE_BYTES)


def proxy_for(address: str) -> str | None:
    """Return the proxy through which to call `address`, by HTTPS_PROXY or ALL_PROXY, and NO_PROXY.

    httpx's own reading of NO_PROXY fails on ranges of addresses.
    """
    settings = urllib.request.getproxies_environment()
    proxy = settings.get("https") or settings.get("all")
    exemptions = settings.get("no", "").replace(",", " ").split()
    if not proxy or any(_exempts(entry, address) for entry in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, address: str) -> bool:
    """Return whether an entry of NO_PROXY covers `address`.

    An entry is an address, a range, or a name with the names below it. A name is not looked up, as in curl.
    """
    host, _ = protocol.host_and_port(address)
    ip = protocol.ip_of(host)
    if ip:
        with suppress(ValueError):
            return ip in ipaddress.ip_network(entry.strip("[]"), strict=False)
    name = entry.removeprefix("https://").removeprefix("*.")
    return bool(urllib.request.proxy_bypass_environment(address, {"no": name}))  # type: ignore[attr-defined]
