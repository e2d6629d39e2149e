"""What a user does on the page."""

from urllib.parse import parse_qsl, urlsplit


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    """Picks from one of Gradio's dropdowns."""
    page.get_by_role("combobox", name=label, exact=True).click()
    page.get_by_role("option", name=option).first.click()


def paste_environment(page, address):
    page.get_by_label("Environment", exact=True).fill(address)
    page.get_by_label("Environment", exact=True).press("Enter")


def unfold(page, name):
    page.locator("summary:visible, button:visible").filter(has_text=name).first.click()


def setting(page, key):
    """The field of a setting, with the folds around it opened."""
    field = page.locator(f'[data-edit="{key}"]')
    for fold in field.locator("xpath=ancestor::details").all():
        if fold.get_attribute("open") is None:
            fold.locator("> summary").click()
    return field


def address_of(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).query))
