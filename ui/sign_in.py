"""The controls for signing in and out, at the foot of a dashboard that others can reach."""

import gradio as gr

from ui import access, hosting
from ui.events import listen, wire
from ui.panels import layout, panel


def arrive(request: gr.Request, token: str) -> str:
    """Signs this session in if the page has a token, and tells the page its session hash."""
    access.accept_token(token or "", request.session_hash or "")
    return request.session_hash or ""


def sign_in(request: gr.Request, password: str) -> tuple[str, str]:
    """Returns the owner's token, and an empty password field."""
    return access.sign_in(password or "", request.session_hash or ""), ""


def build(blocks: gr.Blocks) -> None:
    token = gr.Textbox(visible="hidden")
    session = gr.Textbox(visible="hidden")
    with gr.Column(visible=hosting.is_shared(), elem_id="sign-in"):
        can_sign_in = hosting.has_oauth() or bool(hosting.password())
        layout("role.html", demo=hosting.demo_is_allowed(), can_sign_in=can_sign_in)
        notice = panel()
        with gr.Row():
            if hosting.has_oauth():
                gr.LoginButton(
                    icon=None, size="md", scale=0, min_width=260, logout_value="Sign out ({})", elem_id="hub-button"
                )
            password = gr.Textbox(
                type="password",
                label="Owner's password",
                placeholder="Owner's password, then Enter",
                container=False,
                visible=bool(hosting.password()),
                scale=0,
                min_width=260,
                elem_classes="for-visitors",
            )

    listen([blocks.load], arrive, [token], [session], js="() => [envlabPage.token()]")
    wire([password.submit], sign_in, [password], [token, password], notice)
    session.change(None, [session], js="(session) => { envlabPage.arrived(session); }")
    token.change(None, [token], js="(token) => { envlabPage.signIn(token); }")
