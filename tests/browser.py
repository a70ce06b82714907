"""Real Chromium, which can reach only loopback."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)


def sign_in(tab, airflow):
    tab.locator("input[name=username]").fill(airflow.login["username"])
    tab.locator("input[name=password]").fill(airflow.login["password"])
    tab.get_by_role("button", name="Sign in").click()
