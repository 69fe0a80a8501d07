"""The reports in a real browser, driven through Chromium's debugging pipe."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.common import command, hospitals, write_sites

from dsml_flower import simulate
from dsml_flower.strategies import DSVM, LandmarkSVM, NewtonLogistic

HOSTILE = '<img src="x" onerror="console.error(1)">'
PAGES = {
    "dsvm": ["How well it predicts", "Did joining help?", "Who holds which classes", "The vote", "What left each site"],
    "newton": [
        "Odds ratios",
        "Equation",
        "How well it predicts",
        "Did joining help?",
        "Methods",
        "Training",
        "To repeat the run",
    ],
    "landmark": ["Who holds which classes", "Training"],
    "crowd": ["Who holds which classes", "The vote"],
    "compare": ["Accuracy against skew", "Skew even", "Skew 0.5"],
}


def hostile_sites():
    sites = hospitals((120, 90), classes=(HOSTILE, "</svg>&amp;"))
    sites = {f"{name}{HOSTILE}": frame.rename(columns={"age": f"age{HOSTILE}"}) for name, frame in sites.items()}
    return {name: frame.replace({"ward": {"west": HOSTILE}}) for name, frame in sites.items()}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    simulate(DSVM(), hostile_sites(), label="label", cv=2).save(folder / "dsvm")
    simulate(NewtonLogistic(), hostile_sites(), label="label", cv=2).save(folder / "newton")
    simulate(LandmarkSVM(C=10), hostile_sites(), label="label").save(folder / "landmark")
    y = np.arange(1500) % 26
    X = np.random.default_rng(0).normal(y[:, None], size=(1500, 2))
    simulate(DSVM(kernel="linear", score_sites=3), (X, y), sites=50, skew=0.05).save(folder / "crowd")
    (file,) = write_sites(folder, {"all": pd.concat(hostile_sites().values())})
    flags = "--sites 2 --skew even,0.5 --label label --strategy dsvm,newton --out"
    assert command("compare", file, *flags.split(), folder / "compare").status == 0
    return folder


class Browser:
    def __init__(self, program, profile):
        their_input, ours_out = os.pipe()
        ours_in, their_output = os.pipe()
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --remote-debugging-pipe"
        nowhere = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", f"--user-data-dir={profile}"]
        # Chromium reads commands from descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags.split(), *nowhere],
            stdin=their_input,
            stdout=their_output,
        )
        os.close(their_input), os.close(their_output)
        self.ends, self.unread, self.events, self.session = (ours_in, ours_out), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        os.write(
            self.ends[1], json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0"
        )
        return self.until(lambda message: "id" in message)["result"]

    def until(self, wanted):
        while True:
            while b"\0" not in self.unread:
                more = os.read(self.ends[0], 1 << 16)
                assert more, "Chromium has gone"
                self.unread += more
            text, _, self.unread = self.unread.partition(b"\0")
            self.events.append(message := json.loads(text))
            if wanted(message):
                return message

    def open(self, path, width):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while self.value("document.readyState + location.href") != f"complete{path.as_uri()}":
            pass

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or pytest.skip("install Chromium")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    for end in browser.ends:  # it quits when its pipe closes
        os.close(end)
    with suppress(subprocess.TimeoutExpired):
        browser.process.wait(20)
    browser.process.kill()


@pytest.mark.parametrize("width", [1200, 360])
@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_offline_and_fits_its_window(pages, browser, name, width):
    page = pages / name / "report.html"
    browser.open(page, width)
    headings = browser.value("[...document.querySelectorAll('h2')].map(heading => heading.textContent)")
    assert [heading for heading in headings if heading in PAGES[name]] == PAGES[name]
    assert browser.value("document.querySelectorAll('img, script').length") == 0
    assert (HOSTILE in browser.value("document.body.textContent")) == (name != "crowd")
    assert browser.value("document.documentElement.scrollWidth") <= width
    assert not browser.seen("Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Log.entryAdded")
    asked = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert asked - {"data:,"} == {page.as_uri()}


def test_the_main_table_fits_a_laptops_window(browser, tmp_path):
    random = np.random.default_rng(0)
    site = random.integers(4, size=2000)
    treated = random.random(2000) < 0.15 + 0.2 * site
    rows = pd.DataFrame(
        {
            "site": site,
            "treatment_received_at_index_admission": np.where(treated, "percutaneous intervention", "conservative"),
            "Estimated glomerular filtration rate (ml/min/1.73 m2)": random.normal(70, 20, 2000).round(),
            "smoking_status": random.choice(["never smoked", "stopped over a year ago", "current smoker"], 2000),
            "died": 1 * (site - 2 + random.logistic(size=2000) > 0),
        }
    )
    simulate(NewtonLogistic(unadjusted=True), rows, label="died", site_column="site", cv=2).save(tmp_path)
    browser.open(tmp_path / "report.html", 1280)
    table = "document.querySelector('table.estimates')"
    assert {"pooled", "within sites", "unadjusted"} <= set(
        browser.value(f"[...{table}.tHead.rows[0].cells].map(cell => cell.textContent)")
    )
    assert browser.value(f"{table}.parentNode.scrollWidth <= {table}.parentNode.clientWidth")
    assert browser.value(f"{table}.getBoundingClientRect().bottom") <= 720
    assert "That changed the conclusion for treatment_received" in browser.value("document.body.textContent")


def test_the_browser_would_notice_an_error_and_a_request(browser, tmp_path):
    Path(tmp_path, "bad.html").write_text(HOSTILE)
    browser.open(tmp_path / "bad.html", 800)
    assert browser.seen("Runtime.consoleAPICalled") and len(browser.seen("Network.requestWillBeSent")) == 2


def test_a_notebook_shows_the_summary_as_text():
    shown = simulate(NewtonLogistic(), hostile_sites(), label="label", cv=2)._repr_html_()
    assert "odds ratio" in shown and "held-back rows" in shown and "&lt;img" in shown and "<img" not in shown
