"""The banner that says whether the page is the owner's or a visitor's, and the controls for signing in."""

from typing import Any

import gradio as gr

from training import operations
from ui import access, hosting
from ui.events import QUIET, wire
from ui.page import Page
from ui.panels import panel, render

# The page keeps the token through a reload, and has Stop and Resume enabled for the new role.
KEEP_TOKEN = "(token) => { envlabToken(token); envlabLive.reportStatusChange(); }"
# Uploads bypass Gradio, so the page sends its session hash with them itself.
KEEP_SESSION_HASH = "(hash) => { window.envlabSession = hash; }"


def sign_in(request: gr.Request, password: str) -> tuple[str, str]:
    """Returns the owner's token, and an empty password field."""
    return access.sign_in(password or "", request.session_hash or ""), ""


def _banner(is_owner: bool) -> str:
    return render(
        "role.html",
        is_owner=is_owner,
        demo=hosting.demo_is_allowed(),
        can_sign_in=hosting.has_oauth() or bool(hosting.password()),
        loses_runs=hosting.on_space() and not operations.has_lasting_storage(),
    )


def _start_button(is_owner: bool) -> Any:
    if not is_owner and hosting.demo_is_allowed():
        return gr.update(value="Start the demo", interactive=True)
    return gr.update(value="Start", interactive=is_owner)


class SignIn:
    """Laid out at the top of the page, and connected once the tabs have listed their `owners_only` controls."""

    def __init__(self) -> None:
        self.banner = panel(elem_id="role")
        self.notice = panel()
        with gr.Row(visible=False, elem_id="sign-in") as self.controls:
            if hosting.has_oauth():
                gr.LoginButton(icon=None, size="md", scale=0, min_width=260)
            self.password = gr.Textbox(
                type="password",
                label="Owner's password",
                placeholder="Owner's password, then Enter",
                container=False,
                visible=bool(hosting.password()),
                scale=0,
                min_width=260,
            )

    def connect(self, page: Page, token: gr.Textbox, arrived: Any) -> None:
        """After the event `arrived` and after a sign-in, shows the role and greys out what a visitor cannot use."""
        restricted = [*page.owners_only, *page.form.fields.values()] if hosting.is_shared() else []
        session_hash = gr.Textbox(visible="hidden")

        def show_role(request: gr.Request) -> list[Any]:
            is_owner = access.is_owner()
            return [
                _banner(is_owner),
                gr.update(visible=not is_owner),
                request.session_hash,
                _start_button(is_owner),
                *(gr.update(interactive=is_owner) for _ in restricted),
            ]

        signed_in = wire([self.password.submit], sign_in, [self.password], [token, self.password], self.notice)
        for event in (arrived, signed_in):
            event.then(show_role, [], [self.banner, self.controls, session_hash, page.start, *restricted], **QUIET)
        token.change(None, [token], js=KEEP_TOKEN)
        session_hash.change(None, [session_hash], js=KEEP_SESSION_HASH)
