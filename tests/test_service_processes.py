"""The service as users run it: real processes, and a real browser."""

import os
import shutil
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from processes import Server, wait_for

from phototype.bundles import Bundle
from phototype.data import assign_splits, load_data, write_manifest
from phototype.images import encode_image, resize


def credential(run, state, action, name):
    return run("serve", action, name, "--state", state).strip().replace("=", " ").split()[-1]


def follow(control):
    """Click, and wait for the next page, which a reload would otherwise race."""
    with control.page.expect_navigation():
        control.click()


def test_the_whole_loop_in_a_browser(run, trained, drawn, lesion, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("This test needs Chromium on the PATH.")
    # Sharpened, so that the model is sure enough for a photo to pass the filter.
    bundle = Bundle.load(trained)
    model = replace(bundle, calibration=replace(bundle.calibration, temperature=0.01)).save(tmp_path / "lesions")
    data, state = write_manifest(assign_splits(load_data(drawn)), tmp_path / "data.csv"), tmp_path / "state"
    Image.fromarray(resize(lesion.pixels, (2400, 3200))).save(tmp_path / "photo.jpg")
    password, token = credential(run, state, "add-clinician", "dr"), credential(run, state, "add-node", "clinic")
    cloud = Server("cloud", "--model", model, "--state", state, "--data", data, "--holdout", data)
    edge = Server("edge", "--cloud", cloud.address, "--state", state, "--sync-seconds", 0.2, PHOTOTYPE_NODE_TOKEN=token)

    def shown(page, text):
        wait_for(lambda: page.reload() and text in page.inner_text("main"))
        if folder := os.environ.get("PHOTOTYPE_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{time.time():.2f}.png"), full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def sign_in(address, width, name, secret, button):
        page = browser.new_context(viewport={"width": width, "height": 800}).new_page()
        page.goto(address)
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(secret)
        follow(page.get_by_role("button", name=button))
        return page

    with cloud, edge, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        phone = sign_in(edge.address, 390, "ann", "a long password", "Create an account")
        shown(phone, "Check a photo")
        expect(phone.get_by_label("Share this photo")).not_to_be_checked()
        phone.set_input_files("input[type=file]", tmp_path / "photo.jpg")
        expect(phone.locator("#preview")).to_have_js_property("naturalWidth", 640)
        assert phone.evaluate("document.querySelector('input[type=file]').files[0].size") < 100_000
        phone.get_by_label("Your phototype").select_option("V")
        phone.get_by_label("Share this photo").check()
        follow(phone.get_by_role("button", name="Check"))
        shown(phone, "it is kept for learning")
        follow(phone.get_by_role("button", name="Send to a clinician"))

        desk = sign_in(cloud.address, 1200, "dr", password, "Sign in")
        shown(desk, "Asked for a clinician")
        follow(desk.get_by_role("link", name="UTC"))
        shown(desk, "No clinician has reviewed")
        correction = ({"benign", "malignant"} - {desk.get_by_label("True label").input_value()}).pop()
        desk.get_by_label("True label").select_option(correction)
        desk.get_by_label("Reply").fill("Please book a visit.")
        follow(desk.get_by_role("button", name="Save and reply"))
        shown(phone, f"The clinician's label: {correction}")
        follow(phone.get_by_role("button", name="5", exact=True))

        follow(desk.get_by_role("link", name="Status"))
        follow(desk.get_by_role("button", name="Retrain now"))
        # Eight hold-out lesions can't show that nothing was lost, so it is the clinician's decision.
        shown(desk, "Your decision: lesions, version 2")
        assert edge.models() == {"lesions": "1"}
        follow(desk.get_by_role("button", name="Publish"))
        wait_for(lambda: edge.models() == {"lesions": "2"})
        shown(desk, "Serving lesions 2")

        follow(phone.get_by_role("link", name="History"))
        shown(phone, "chance of malignant")
        phone.get_by_text("Delete everything").click()
        follow(phone.get_by_role("button", name="Delete my account"))
        follow(desk.get_by_role("link", name="Reviewed"))
        shown(desk, "There are none.")
    assert not list(state.rglob("*.jpg"))


def test_killing_either_process_loses_and_duplicates_no_acknowledged_case(run, trained, lesion, tmp_path):
    password, token = credential(run, tmp_path, "add-clinician", "dr"), credential(run, tmp_path, "add-node", "clinic")
    cloud = Server("cloud", "--model", trained, "--state", tmp_path)
    edge = Server(
        "edge", "--cloud", cloud.address, "--state", tmp_path, "--sync-seconds", 0.05, PHOTOTYPE_NODE_TOKEN=token
    )
    acknowledged, done = [], threading.Event()

    def upload(user):
        while len(acknowledged) < 400:
            try:
                fields = {"ask_clinician": True, "key": str(len(acknowledged))}
                answer = user.post("/api/cases", files={"photo": encode_image(lesion.pixels)}, data=fields)
                acknowledged.append(answer.raise_for_status().json()["id"])
                if done.wait(0.05):
                    return
            except httpx.TransportError:
                time.sleep(0.1)

    with cloud, edge, ThreadPoolExecutor() as pool:
        user, doctor = edge.client("ann"), cloud.client("dr", password, "/api/sessions")
        uploading = pool.submit(upload, user)
        try:
            for victim in (edge, cloud):
                enough = len(acknowledged) + 8
                wait_for(lambda enough=enough: len(acknowledged) >= enough)
                victim.kill()
                victim.start()
        finally:
            done.set()
        uploading.result()
        wait_for(lambda: not user.get("/api/status").json()["waiting"])
        arrived = [case["id"] for page in range(5) for case in doctor.get("/api/cases", params={"page": page}).json()]
        assert sorted(arrived) == sorted(acknowledged)


def test_both_roles_over_tls_with_one_command(trained, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("This test needs openssl to make a certificate.")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    options = (
        "--model",
        trained,
        "--state",
        tmp_path,
        "--certificate",
        certificate,
        "--key",
        key,
        "--sync-seconds",
        0.1,
    )
    with Server(*options, scheme="https", verify=ssl.create_default_context(cafile=certificate)) as both:
        assert wait_for(lambda: both.models() == {"lesions": "1"})
    assert both.process.returncode == 0
