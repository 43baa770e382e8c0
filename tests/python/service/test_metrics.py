"""/metrics and /healthz of real daemons, read by Prometheus's own parser."""

import contextlib
import http.client
import socket

import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import eventually
from support.service import descriptors


@pytest.fixture
def pair(site):
    return site.linked(2, metrics="127.0.0.1:0")


def address_of(node):
    with node.connect() as client:
        host, port = client.stats()["metrics"].split(":")
    return host, int(port)


def fetch(node, path, method="GET"):
    with contextlib.closing(http.client.HTTPConnection(*address_of(node), timeout=30)) as link:
        link.request(method, path)
        response = link.getresponse()
        return response.status, response.read().decode()


def scrape(node):
    status, page = fetch(node, "/metrics")
    assert status == 200
    families = list(text_string_to_metric_families(page))
    assert len({family.name for family in families}) == len(families)
    return {
        (sample.name, sample.labels.get("peer")): (family.type, sample.value)
        for family in families
        for sample in family.samples
    }


def test_metrics_are_off_unless_set(site):
    assert site.one().stats()["metrics"] == ""


def test_metrics_follow_a_delivery(pair):
    a, b = pair
    a.connect().send(pa.table({"id": range(1000)}), "ids", to=b.name).wait(10)
    sender, receiver = scrape(a), scrape(b)
    assert sender["barge_tables_sent_total", None] == ("counter", 1)
    assert sender["barge_peer_up", b.name] == ("gauge", 1)
    assert sender["barge_peer_bytes_sent_total", b.name][1] >= 8000
    assert receiver["barge_tables", None] == ("gauge", 1)
    assert receiver["barge_host_bytes_cap", None] == ("gauge", 64 << 20)


def test_a_peers_name_cannot_forge_a_metric(pair):
    a, b = pair
    name = 'x"} 1 barge_forged{y="\\'
    a.connect().add_peer(name, b.address)
    metrics = scrape(a)
    assert metrics["barge_peer_up", name] == ("gauge", 0)
    assert not any("forged" in metric for metric, _ in metrics)


def test_health_follows_a_drain(pair):
    a = pair[0]
    assert fetch(a, "/healthz?probe=1") == (200, "serving\n")
    assert fetch(a, "/healthz", "HEAD") == (200, "")
    a.connect().drain(10)
    assert fetch(a, "/healthz")[0] == 503
    assert fetch(a, "/metrics")[0] == 200
    a.connect().resume()
    assert fetch(a, "/healthz")[0] == 200


def test_bad_requests_are_refused_and_the_next_is_served(pair):
    a = pair[0]
    assert fetch(a, "/other")[0] == 404
    assert fetch(a, "/metrics", "DELETE")[0] in (405, 501)
    for request in (b"\x00\xff junk\r\n\r\n", b"GET /" + b"a" * 100_000):
        link = socket.create_connection(address_of(a), 30)
        with link, contextlib.suppress(ConnectionError):
            link.sendall(request)
            assert b" 200 " not in link.recv(100)
        assert fetch(a, "/healthz")[0] == 200


def test_idle_connections_cost_a_bounded_number_of_descriptors(pair):
    a = pair[0]
    address = address_of(a)
    before = descriptors(a.pid)
    with contextlib.ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(address, 30))
        eventually(lambda: descriptors(a.pid) > before + 30)
        assert a.connect().stats()["state"] == "serving"
        assert descriptors(a.pid) < before + 150
    assert fetch(a, "/healthz")[0] == 200


def test_a_port_in_use_stops_the_start(site, pair):
    host, port = address_of(pair[0])
    second = site.add(metrics=f"{host}:{port}")
    second.spawn()
    assert second.process.wait(20) == 1
    assert f"metrics on {host}:{port}" in second.log()
