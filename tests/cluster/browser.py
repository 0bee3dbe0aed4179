"""Headless Chromium on a realm's portal. It finds things as a user does: by their words."""

import base64
import contextlib
import hashlib
import os
import re
import shutil

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from harness import wait_until

FLAGS = ("--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-sync",
         "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
         "--disable-dev-shm-usage", "--window-size=1280,900")

# An open dialog hides the rest of the page from the user.
SCOPE = "const scope = document.querySelector('dialog[open]') ?? document.body;"


def key_digest(api):
    """Of the MDS's key, which `api` verifies. The browser is told to trust that key alone."""
    with contextlib.closing(api.connect()) as connection:
        connection.connect()
        certificate = x509.load_der_x509_certificate(connection.sock.getpeercert(True))
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(hashlib.sha256(key).digest()).decode()


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH: tools/test installs it"
    return path


class Browser:
    def __init__(self, api, home):
        self.origin = f"https://{api.address}"
        self.downloads = home / "downloads"
        self.downloads.mkdir(parents=True)
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        for flag in (*FLAGS, f"--user-data-dir={home / 'profile'}",
                     f"--ignore-certificate-errors-spki-list={key_digest(api)}",
                     *["--no-sandbox"] * (os.geteuid() == 0)):
            options.add_argument(flag)
        options.add_experimental_option("prefs", {
            "download.default_directory": str(self.downloads),
            # Not the page of a new tab, which is dear to draw and writes to the console.
            "session.restore_on_startup": 4, "session.startup_urls": ["about:blank"],
            "credentials_enable_service": False})
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        service = Service(program("chromedriver"), env={**os.environ, "HOME": str(home)})
        self.driver = webdriver.Chrome(service=service, options=options)
        self.script = self.driver.execute_script
        self.load()

    def close(self):
        self.driver.quit()

    def load(self):
        self.driver.get(self.origin)
        self.script("performance.setResourceTimingBufferSize(100000)")

    def visit(self, place):
        self.script("location.hash = arguments[0]", place)

    def texts(self, selector):
        return self.script(SCOPE + "return [...scope.querySelectorAll(arguments[0])]"
                           ".map(each => each.innerText ?? each.textContent)", selector)

    def text(self):
        return self.script(SCOPE + "return scope.innerText")

    def until(self, condition):
        try:
            return wait_until(condition)
        except AssertionError as error:
            raise AssertionError(f"{error}. The page says:\n{self.text()}\n"
                                 f"{self.driver.get_log('browser')}") from None

    def sees(self, words, selector="main, form, aside, .toast"):
        self.until(lambda: any(words in text for text in self.texts(selector)))

    def settle(self):
        self.until(lambda: self.texts("h1") and not self.texts("[aria-busy]"))

    def named(self, selector, words):
        return self.until(lambda: self.script(
            SCOPE + "const found = [...scope.querySelectorAll(arguments[0])].find(each =>"
            "each.textContent === arguments[1] && !each.disabled && each.ariaDisabled !== 'true');"
            "return found?.control ?? found", selector, words))

    def click(self, words):
        self.named("a, button, summary", words).click()

    def type(self, label, text):
        """All at once, as if pasted: the browser would draw the page for each key."""
        self.script("arguments[0].focus(); arguments[0].select()", self.named("label", label))
        self.driver.execute_cdp_cmd("Input.insertText", {"text": text})

    def submit(self, fields):
        """Types in each field, and presses Enter in the last."""
        for label, text in fields.items():
            self.type(label, text)
        self.press(Keys.ENTER)

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def choose(self, label, option):
        self.named("option", option)  # it may have yet to load
        Select(self.named("label", label)).select_by_visible_text(option)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def rows(self, table):
        """Each maps the columns' titles to its cells' text."""
        head, *rows = self.script(
            "return [...document.querySelectorAll(`[aria-label='${arguments[0]}'] tr`)]"
            ".map(row => [...row.cells].map(cell => cell.innerText.trim()))", table) or [[]]
        return [dict(zip(head, row)) for row in rows]

    def column(self, table, title):
        return [row[title] for row in self.rows(table)]

    def check_quiet(self, *refusals):
        """Since the last call, the console has shown just these statuses, and all stayed here."""
        said = [entry["message"] for entry in self.driver.get_log("browser")]
        pattern = re.escape(self.origin) + r"/v1/\S+ - Failed to load resource: .* status of (\d+) "
        assert {int(found[1]) if (found := re.match(pattern, line)) else line
                for line in said} == set(refusals), said
        fetched = self.script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert fetched and [url for url in fetched if not url.startswith(self.origin + "/")] == []
