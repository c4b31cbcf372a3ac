"""`ballast ui` in headless Chromium. The screenshots land in target/screenshots."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from harness import manifests
from harness.browser import chromium
from harness.clients import mongo_client
from harness.laggard import Laggard
from harness.processes import CommandError, run
from harness.tools import REPOSITORY
from harness.waiting import wait_for
from harness.web import fetch

MARKUP = "<script>alert(1)</script><img src=x>"
EVENTS = "shop.events"


def manifest(bandwidth):
    return manifests.quickstart(nodes=4, shards=3, balancer={"enabled": False, "bandwidth": bandwidth})


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@contextmanager
def serving(cluster, *options, **environment):
    command = [cluster.binary, "ui", "--dir", cluster.data, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as ui:
        try:
            yield re.search(r"http://\S+", ui.stdout.readline())[0]
        finally:
            ui.terminate()
    assert ui.returncode == 0


def screenshots(browser, name, *schemes):
    for scheme in schemes:
        browser.screenshot(REPOSITORY / f"target/screenshots/{name}-{scheme}.png", scheme)


def shows(browser, selector, text):
    wait_for(f"{text!r} in {selector}", lambda: any(text in shown for shown in browser.texts(selector)))


def test_only_the_opened_address_is_answered(shared, tmp_path):
    opened = tmp_path / "opened"
    for name in ("xdg-open", "open"):
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf %s "$1" > "{opened}"\n')
        (tmp_path / name).chmod(0o755)
    with serving(shared, PATH=str(tmp_path)) as url, serving(shared, "--no-open") as other:
        once = wait_for("the browser to be opened", opened.read_text, ignore=(FileNotFoundError,))
        with urlopen(once) as page:
            assert page.url == url != once
        assert fetch(once).status == 404
        address = urlsplit(url)
        root = f"http://127.0.0.1:{address.port}"
        assert json.loads(fetch(f"{url}status", headers={"Host": "localhost:1"}).text)["cluster"] == "demo"
        for refused in (f"{root}/", f"{root}//status", f"{root}{urlsplit(other).path}status", f"{url}../status"):
            assert fetch(refused).status == 404
        for host in ("site.example", f"127.0.0.1.site.example:{address.port}", ""):
            assert fetch(f"{url}status", headers={"Host": host}).status == 404
        assert fetch(f"{url}status", "POST").status == 405
        listening = run("ss", "-Hltn", f"sport = :{address.port}").splitlines()
        assert [line.split()[3] for line in listening] == [address.netloc]
    with pytest.raises(CommandError, match="no `ballast dev` is running"):
        run(shared.binary, "ui", "--dir", tmp_path, "--no-open")


@pytest.mark.manifest(manifest("1Mi"))
def test_the_page_follows_a_move_a_lost_node_and_lost_contact(own, browser):
    for group, behind in ((MARKUP, 900), ("billing", 300)):
        with Laggard(own.bootstrap, "orders", group) as laggard:
            laggard.fall_behind(behind)
    with mongo_client(own.mongo_uri) as client, ThreadPoolExecutor() as pool, serving(own, "--no-open") as url:
        client.admin.command("shardCollection", EVENTS, key={"k": 1})
        for cut in (MARKUP, "f", "m", "t"):
            client.admin.command("split", EVENTS, middle={"k": cut})
        wait_for("the collection in status", lambda: any(it["name"] == EVENTS for it in own.status()["collections"]))
        status = own.status()
        holder = next(it for it in status["collections"] if it["name"] == EVENTS)["chunks"][0]["shard"]
        others = [shard for shard in status["shards"] if shard["name"] != holder]
        client.admin.command("moveChunk", EVENTS, find={"k": "t"}, to=others[0]["name"])
        sizes = {"a": 20, "g": 120, "n": 40, "u": 10}
        client.shop.events.insert_many(
            {"k": f"{k}{n}", "pad": os.urandom(200_000)} for k in sizes for n in range(sizes[k])
        )

        browser.open(url)
        shows(browser, "#consumers tbody tr", "1,200")
        assert browser.texts("#consumers tbody .name")[0] == MARKUP
        assert json.dumps(MARKUP) in browser.texts("#collections .axis span")
        assert [len(browser.texts(f"#nodes .zone:nth-child({zone}) .node")) for zone in (1, 2, 3)] == [2, 1, 1]
        assert len(browser.texts("#nodes .chip")) == 9
        shows(browser, "#changelog tr", f"moved from {holder} to {others[0]['name']}")

        move = pool.submit(client.admin.command, "moveChunk", EVENTS, find={"k": "g"}, to=others[1]["name"])
        shows(browser, "#moves tr", f'chunk of {EVENTS} at "f"')
        busy = {shard["leader"] for shard in status["shards"] if shard is not others[0]}
        bystander = max({0, 1, 2, 3} - busy)
        with own.frozen(bystander):
            shows(browser, "#nodes .node.bad", f"demo-{bystander}")
            shows(browser, "#conditions", "NodesDown")
            assert (browser.texts("#totals b")[0], len(browser.texts(".range .moving"))) == ("3 of 4", 1)
            screenshots(browser, "trouble", "light", "dark")
        own.apply(manifest("200Mi"))
        move.result()
        wait_for("the move to go", lambda: not browser.texts("#moves"))
        assert browser.run("return document.querySelectorAll('main script, main img').length") == 0
        assert browser.complaints() == []

        client.close()
        own.stop()
        shows(browser, "#lost", "no `ballast dev` is running")
        screenshots(browser, "lost", "light")
        own.start()
        shows(browser, "#contact", "Live")
    shows(browser, "#lost", "ballast ui is no longer running")


def enlarged(status):
    """With 100 nodes, 10,000 partitions and 100,000 chunks, which no test could run."""

    def group(n):
        replicas = [(n + step) % 100 for step in range(3)]
        in_sync = [node for node in replicas if node != 7]
        return {"leader": in_sync[0], "replicas": replicas, "inSync": in_sync, "underReplicated": 7 in replicas}

    def collection(n):
        chunks = [
            {"min": {"k": k * 1000}, "shard": f"shard-{k // 25}", "bytes": (k * 37 % 64) << 20} for k in range(1000)
        ]
        listed = {"chunks": chunks, "chunkCount": 1000}
        sampled = {"chunks": [], "chunkCount": 2250, "sample": [f"shard-{k // 6}" for k in range(225)]}
        return status["collections"][0] | {"name": f"shop.c{n}", "bytes": 31 << 30} | (sampled if n % 5 else listed)

    node, shard, partition = status["nodes"][0], status["shards"][0], status["topics"][0]["partitions"][0]
    share = {"replicas": 300, "bytes": 1 << 38}
    return status | {
        "nodes": [
            node
            | share
            | {"id": n, "name": f"demo-{n}", "zone": f"zone-{n % 3 + 1}", "up": n != 7, "leaders": 90 + n % 20}
            for n in range(100)
        ],
        "shards": [shard | group(n) | {"name": f"shard-{n}"} for n in range(40)],
        "topics": [
            {"name": f"topic-{t}", "partitions": [partition | group(t + n) | {"partition": n} for n in range(100)]}
            for t in range(100)
        ],
        "collections": [collection(n) for n in range(50)],
    }


def test_a_large_cluster_is_drawn_in_part_and_can_be_searched(shared, browser):
    with serving(shared, "--no-open") as url:
        browser.open(url)
        shows(browser, "#contact", "Live")
        browser.run("window.fetch = async () => new Response(arguments[0])", json.dumps(enlarged(shared.status())))
        shows(browser, "#totals", "99 of 100")
        assert (len(browser.texts(".node")), len(browser.texts("#topics .item"))) == (100, 8)
        assert browser.run("return document.querySelectorAll('*').length") < 10_000
        assert browser.run("return document.documentElement.scrollWidth <= innerWidth")
        screenshots(browser, "large", "light")
        browser.click("#topics > button")
        assert len(browser.texts("#topics .item")) == 16
        browser.type("#filter", "TOPIC-99")
        assert browser.texts("#topics .item b") == ["topic-99"]
        browser.open("about:blank")
