"""The site, in a real browser, from file://."""

import functools
import http.server
import shutil
import threading
from pathlib import Path

import pytest
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from torch import nn

import cnnviz as viz
from nets import chain, small_cnn, small_model

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")

MARKUP = "<img src=x onerror=alert(1)>"
LABELS = ["cat, moggy", MARKUP, "</script>", "Éclair"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("atlas"), small_cnn()
    module.conv2.bias.data[4] = -1000
    (folder / "real").mkdir()
    Image.new("RGB", (30, 30), "teal").save(folder / "real" / '<b>bold & "quoted".png')
    model = viz.Model(module, (3, 24, 24), labels=LABELS)
    return viz.atlas(model, folder / "site", data=folder / "real", steps=6).index.as_uri()


@pytest.fixture
def page(browser):
    """Fails on any error, any dialog, and any request that leaves the disk or finds nothing."""
    page, faults = browser.new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("requestfailed", lambda each: "ABORTED" in each.failure or faults.append(each.url))
    page.on("request", lambda each: each.url.startswith("file:") or faults.append(each.url))
    yield page
    assert not faults
    page.close()


def test_from_the_model_to_a_unit_and_its_links_by_keyboard(page, site):
    page.goto(site)
    expect(page.locator(".stage h2")).to_have_text(["relu1", "relu2", "Classes"])
    page.locator("nav").get_by_text("relu2").press("Enter")
    expect(page.locator("h1")).to_have_text("relu2")
    expect(page.locator("main")).to_contain_text("1 dead")
    page.keyboard.press("/")
    page.keyboard.type("dead")
    expect(page.locator(".card b")).to_have_text(["4"])
    page.locator("#search").fill("")
    page.locator(".card").first.focus()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("relu2, unit 1")
    page.keyboard.press("ArrowRight")
    expect(page.locator("h1")).to_have_text("relu2, unit 2")
    page.locator("section", has_text="Fed by relu1").locator("a").first.click()
    expect(page.locator("h1")).to_contain_text("relu1, unit")


def test_a_shared_address_keeps_its_order(page, site):
    page.goto(f"{site}#/layer/relu2")
    page.locator("#sort").select_option("highest score")
    page.reload()
    expect(page.locator(".card small")).to_have_count(12)
    scores = [float(text.split()[1]) for text in page.locator(".card small").all_inner_texts()]
    assert scores == sorted(scores, reverse=True)


def test_labels_and_file_names_stay_text_on_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site)
    page.locator("nav").get_by_text("Classes").click()
    page.locator("#search").fill("onerror")
    page.locator(".card").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("main")).to_contain_text('<b>bold & "quoted".png')
    for address in ("#/", "#/layer/relu2", "#/layer/relu2/0"):
        page.goto(site + address)
        page.reload()
        page.wait_for_selector("h1")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_wide_layer_that_is_only_partly_drawn(page, tmp_path):
    torch.manual_seed(0)
    model = viz.Model(chain(wide=nn.Conv2d(3, 2048, 3)), (3, 8, 8))
    index = viz.atlas(model, tmp_path / "site", layers="wide", filters=range(5), steps=1).index
    page.goto(f"{index.as_uri()}#/layer/wide")
    expect(page.locator(".card")).to_have_count(2048)
    expect(page.locator("main")).to_contain_text("5 of 2,048 drawn")
    page.goto(f"{index.as_uri()}#/layer/wide/2047")
    expect(page.locator(".blank")).to_have_text("not drawn")


@pytest.fixture
def served(browser, tmp_path):
    """A page with its cache on, and the address of a host that lets it keep everything."""

    class Host(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Cache-Control", "max-age=3600")
            super().end_headers()

        def log_message(self, *_):
            pass

    handler = functools.partial(Host, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with browser.new_page() as page:
            yield page, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_reload_shows_what_a_resumed_build_has_drawn(served):
    page, address = served
    viz.atlas(small_model(), "site", layers="relu1", filters=[0], steps=1)
    page.goto(f"{address}#/layer/relu1")
    expect(page.get_by_text("not drawn")).to_have_count(7)
    viz.atlas(small_model(), "site", layers="relu1", steps=1)
    page.reload()
    expect(page.locator(".card small")).to_have_count(8)
    expect(page.get_by_text("not drawn")).to_have_count(0)


@pytest.mark.parametrize("content", [None, "<html>Sign in</html>"])
def test_a_script_that_fails_says_so(served, content):
    page, address = served
    viz.atlas(small_model(), "site", layers="relu1", filters=[0], steps=1)
    script = Path("site/pages/layer-relu1.js")
    good = script.read_text()
    script.unlink() if content is None else script.write_text(content)
    page.goto(address)
    page.locator("nav").get_by_text("relu1").click()
    expect(page.locator("h1")).to_have_text("This page could not be loaded")
    script.write_text(good)
    page.get_by_text("Try again").click()
    expect(page.locator("h1")).to_have_text("relu1")


def test_which_units_push_a_class_most(page):
    module = chain(
        conv=nn.Conv2d(3, 20, 1),
        mean=nn.AdaptiveAvgPool2d(1),
        flat=nn.Flatten(),
        fc=nn.Linear(20, 20),
    )
    module.conv.weight.data.fill_(1)
    module.conv.bias.data.uniform_(0, 0.01)
    # Class 8 is the weakest of all that any unit pushes, and most push 18.
    module.fc.weight.data.fill_(9)
    module.fc.weight.data[8] = -1
    module.fc.weight.data[8, [13, 2, 18]] = torch.tensor([3.0, 2, 1])
    labels = ["cat", "bobcat", *map(str, range(2, 20))]
    module.fc.weight.data[0], module.fc.weight.data[0, 5] = 0, 20
    model = viz.Model(module, (3, 8, 8), labels=labels)
    site = viz.atlas(model, "site", layers="conv", classes=True, steps=20).index.resolve().as_uri()
    page.goto(site)
    page.locator("nav").get_by_text("Classes").click()
    page.locator("#search").fill("8")
    page.locator(".card").click()
    pushers = page.locator("section", has_text="Pushed most by conv")
    expect(pushers.locator(".card b")).to_have_text(["13", "2", "18"])
    pushers.get_by_text("Rank them").click()
    expect(page.locator(".card b")).to_have_text(["13", "2", "18"])
    amounts = [float(text.split()[0]) for text in page.locator(".push").all_inner_texts()]
    assert [each / amounts[2] for each in amounts] == pytest.approx([3, 2, 1], rel=0.1)
    for query, units in (
        ("8", ["8", "13", "2", "18"]),
        ("unit 8", ["8"]),
        ("Cat", ["5"]),
        ("ca", []),
    ):
        page.locator("#search").fill(query)
        expect(page.locator(".card b")).to_have_text(units)


def test_undrawn_units_come_last_and_back_returns_to_the_place(page):
    model = viz.Model(chain(wide=nn.Conv2d(3, 300, 3)), (3, 8, 8))
    site = (
        viz.atlas(model, "site", layers="wide", filters=[7, 200], steps=1).index.resolve().as_uri()
    )
    page.goto(f"{site}#/layer/wide")
    expect(page.locator(".card b").nth(1)).to_have_text("200")
    far = page.locator('.card[title="150"]')
    far.click()
    scroll = page.evaluate("[...places.values()][0].scroll")
    page.get_by_text("Next").click()
    expect(page.locator("h1")).to_have_text("wide, unit 200")
    expect(page.get_by_text("Next")).to_have_count(0)
    page.get_by_text("Previous").click()
    expect(page.locator("h1")).to_have_text("wide, unit 7")
    page.evaluate("history.go(-3)")
    expect(far).to_be_focused()
    assert page.evaluate("scrollY") == scroll > 500


def test_counts_long_names_and_silent_units(page):
    Path("real").mkdir()
    Path("real/broken.png").touch()
    for colour in ("teal", "orange"):
        Image.new("RGB", (30, 30), colour).save(f"real/{'a_long_name_' * 6}{colour}.png")
    model = small_model()
    model.module.conv2.bias.data[:2] = torch.tensor([-1000, 1000])
    site = viz.atlas(model, "site", layers="relu2", filters=[0, 1], data="real", steps=2)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(address := site.index.resolve().as_uri())
    expect(page.locator("main")).to_contain_text("with 2 real examples")
    page.goto(f"{address}#/layer/relu2/0")
    expect(page.locator("main")).to_contain_text("silent on all 2 examples")
    expect(page.locator(".histogram, .portraits img, .file")).to_have_count(0)
    page.goto(f"{address}#/layer/relu2/1")
    assert page.locator(".file").first.evaluate("name => name.scrollWidth <= name.clientWidth")
