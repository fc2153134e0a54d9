"""The real `agyctl web`, with a plain HTTP client and a real Chromium to use it."""

import contextlib
import http.client
import json
import os
import shutil
from urllib.parse import urlsplit

import pytest

from tests.harness import PATIENCE, until

WIDE, NARROW = (1360, 900), (390, 844)


class Server:
    def __init__(self, world, *flags, opens=False, **how):
        self.process = world.start("web", *["--no-open"] * (not opens), *flags, **how)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        self.port, self.token = urlsplit(self.address).port, self.address.partition("#token=")[2]
        self.origin, self.credential = f"http://127.0.0.1:{self.port}", None

    def ask(self, path, body=None, **headers):
        """The status, text and headers of the answer. A body makes it a POST, and a header of None is left out."""
        headers = {"Origin": self.origin, "Authorization": f"Bearer {self.credential}", **headers}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, data, {name: value for name, value in headers.items() if value})
            answer = connection.getresponse()
            return answer.status, answer.read().decode(), answer.headers

    def sign_in(self):
        status, self.credential, _ = self.ask("/sign-in", {}, Authorization=f"Bearer {self.token}")
        assert status == 200
        return self

    def end(self):
        """Its exit code, and what it wrote to stderr."""
        self.process.terminate()
        return self.process.wait(PATIENCE), self.process.stderr.read()


class Browser:
    """Finds things by CSS selectors, and waits for them."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, address):
        self.driver.get(address)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.driver.execute_script(f"{script}.map(e => e.value || e.innerText)", selector)

    def find(self, selector, text=""):
        script = """return [...document.querySelectorAll(arguments[0])]
            .find(e => e.checkVisibility() && (e.innerText + (e.value ?? "")).includes(arguments[1]))"""
        try:
            return until(lambda: self.driver.execute_script(script, selector, text), f"{text!r} in {selector}")
        except AssertionError as error:
            raise AssertionError(f"{error}. The page says: {self.texts('body')}\n{self.complaints()}") from None

    def click(self, selector, text=""):
        from selenium.common import StaleElementReferenceException

        def clicked():
            found = self.find(selector, text)
            with contextlib.suppress(StaleElementReferenceException):  # The page follows the board, and has moved it.
                self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
                found.click()
                return True

        until(clicked, f"a click on {selector}")

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def emulate(self, size, scheme="light", scale=1):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": scale, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def complaints(self):
        """Errors in the page's script, and breaches of its content policy."""
        return [each["message"] for each in self.driver.get_log("browser") if each["source"] != "network"]


@contextlib.contextmanager
def chromium(world):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [
        "--headless",
        "--hide-scrollbars",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-component-update",
        "--no-proxy-server",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"--user-data-dir={world.top / 'browser'}"]
    for flag in flags + ["--no-sandbox"] * (os.getuid() == 0):  # Its sandbox refuses to run as root.
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"), env=world.env)) as driver:
        browser = Browser(driver)
        browser.emulate(WIDE)
        yield browser
