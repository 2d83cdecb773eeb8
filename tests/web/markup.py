"""Text that would change the page if it were taken for markup."""

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><i>no</i>"


def expect_as_text(locator):
    expect(locator).to_contain_text(MARKUP)
    expect(locator.page.locator("main img, main i")).to_have_count(0)
