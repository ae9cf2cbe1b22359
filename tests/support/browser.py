"""Headless Chromium, and the chat page as a user handles it."""

import os
import shutil
from contextlib import contextmanager

import pytest

DEADLINE = 120
FLAGS = [
    "--headless",
    "--disable-dev-shm-usage",
    # These save CPU time: less to paint, and no new process for each page.
    "--window-size=640,640",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--force-prefers-reduced-motion",
    "--disable-features=BackForwardCache,RenderDocument,SpareRendererForSitePerProcess",
    "--disable-site-isolation-trials",
    # It reaches nothing but the tests' own servers.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def start():
    """Both programs are given by their paths, or Selenium would download its own."""
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not chromedriver:
        pytest.skip("chromium or chromedriver was not found: install Debian's chromium and chromium-driver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # Its sandbox refuses to run as root.
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = webdriver.Chrome(options, webdriver.ChromeService(chromedriver))
    driver.set_script_timeout(DEADLINE)
    return driver


class Page:
    def __init__(self, driver):
        self.driver = driver

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def wait(self, condition):
        """Waits inside the browser for a JavaScript expression to hold, in which $ is querySelector."""
        self.run(f"""const $ = (selector) => document.querySelector(selector);
                     const look = (done) => ({condition}) ? done() : setTimeout(look, 20, done);
                     return new Promise(look)""")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.run("document.querySelector(arguments[0]).scrollIntoView({block: 'nearest'})", selector)
        self.find(selector).click()

    def read(self, selector, member="textContent"):
        """One member of each element that matches."""
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(e => e[arguments[1]])", selector, member
        )

    def open(self, url):
        """Clears what the last page kept, since a later server may get its port."""
        self.run("if (location.protocol == 'http:') localStorage.clear(), sessionStorage.clear()")
        self.complaints()
        self.driver.get(url)
        return self

    @contextmanager
    def emulating(self, command, **settings):
        """One of the DevTools protocol's emulations, which zeros and empty lists turn off."""
        self.driver.execute_cdp_cmd(command, settings)
        try:
            yield
        finally:
            self.driver.execute_cdp_cmd(command, {name: type(value)() for name, value in settings.items()})

    def complaints(self):
        """What the console has had since the last call, a breach of the security policy included."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def send(self, text):
        self.find("#draft").send_keys(text + "\n")

    def settle(self):
        self.wait("!$('body.busy')")

    def say(self, text):
        self.send(text)
        self.settle()

    def set(self, **settings):
        """Fills the open dialog, and saves it."""
        for name, value in settings.items():
            field = self.find(f"[name={name}]")
            if field.tag_name == "select":
                self.find(f"[name={name}] [value='{value}']").click()
            else:
                field.clear()
                field.send_keys(value)
        self.click("#save-settings")

    @property
    def turns(self):
        return self.read(".said, .answer")

    @property
    def draft(self):
        return self.read("#draft", "value")[0]

    @property
    def notice(self):
        return self.read("#notice [role=alert]", "innerText")[0]
