"""What a user does on the page."""


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    page.get_by_role("combobox", name=label, exact=True).click()
    page.get_by_role("option", name=option).first.click()


def paste_environment(page, address):
    page.get_by_label("Environment", exact=True).fill(address)
    page.get_by_label("Environment", exact=True).press("Enter")


def unfold(page, name):
    page.get_by_role("button", name=name).click()
