"""The Gradio app: one page, its calls, its files, and nothing else."""

import hashlib
import json
import logging
import os
import secrets
from importlib import resources
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import FileResponse, PlainTextResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from dagformer.ui import calls, public_api
from dagformer.ui.lab import Lab
from dagformer.ui.models import hub
from dagformer.ui.settings import Secrets, Settings, on_space, on_zero_gpu

STATIC = Path(__file__).with_name("static")
log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    lab = Lab(settings)
    if on_zero_gpu():
        lab.open_models()

    # The address changes with the files, so that a browser never mixes two releases.
    files = sorted(path for path in STATIC.rglob("*") if path.is_file())
    address = "lab/" + hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]
    page = _page(lab, address)
    password = Secrets().password.encode()
    body_limit = 2 * settings.max_upload_bytes  # files travel as base64, beside a scene
    page.launch(
        server_name=settings.host or ("0.0.0.0" if on_space() else "127.0.0.1"),
        server_port=settings.port,
        inbrowser=settings.browser,
        auth=(lambda _, typed: secrets.compare_digest(typed.encode(), password)) if password else None,
        auth_message="Enter any name, and the password.",
        app_kwargs={
            "routes": _routes(address),
            "middleware": [Middleware(RequestBodyLimitMiddleware, max_body_size=body_limit)],
        },
        theme=gr.themes.Base(font=gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700))),
        head=_head(address),
        favicon_path=STATIC / "logo.svg",
        footer_links=[],
        max_threads=calls.THREADS,
        state_session_capacity=500,
        enable_monitoring=False,
        run_history=False,
        ssr_mode=False,
        pwa=False,
        prevent_thread_lock=True,
    )
    if not on_zero_gpu():
        lab.open_models()
    page.block_thread()


def _page(lab: Lab, address: str) -> gr.Blocks:
    # Gradio summarises its whole event log with pandas after every call, for a monitor that is off here.
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "1")
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", str(10**12))
    with gr.Blocks(title="DAGFormer Lab", analytics_enabled=False, fill_width=True) as page:
        main = json.dumps(f"{address}/js/main.js")
        gr.HTML(
            html_template=_joined("html/*.html"),
            js_on_load=f"import(new URL({main}, document.baseURI))",
            apply_default_css=False,
            elem_id="lab",
        )
        calls.register(lab)
        public_api.register(lab)
    return page.queue(max_size=lab.settings.max_waiting)


def _head(address: str) -> str:
    """Naming every module here lets the browser fetch them all at once."""
    modules = [file.relative_to(STATIC).as_posix() for file in STATIC.rglob("*.js")]
    preloads = "".join(f'<link rel="modulepreload" href="{address}/{module}">' for module in modules)
    return f"<style>{_joined('css/*.css')}</style>{preloads}"


def _joined(pattern: str) -> str:
    return "".join(file.read_text("utf-8") for file in sorted(STATIC.glob(pattern)))


def _routes(address: str) -> list[BaseRoute]:
    plotly = str(resources.files("plotly") / "package_data" / "plotly.min.js")
    # Imports and exports travel inside calls, so no visitor's file is ever stored, and Gradio's own
    # doors for files stay shut.
    shut = ["file={path:path}", "file/{path:path}", "proxy={path:path}", "upload", "process_recording"]
    refuse = PlainTextResponse("This app serves and stores no files.", 403)
    return [
        Route(f"/{address}/plotly.js", lambda _: FileResponse(plotly)),
        Mount(f"/{address}", StaticFiles(directory=STATIC)),
        *(Route(f"/gradio_api/{door}", refuse) for door in shut),
    ]


def download(settings: Settings) -> None:
    """Fetch every model on offer. It is enough that each tab has one, unless the deck needs another."""
    lab = Lab(settings)
    present = set()
    for tab, offer in lab.plan().items():
        for candidate in offer.candidates:
            try:
                hub.on_disk(candidate) or hub.download(candidate)
                present.add(candidate.name)
                log.info("%s is on this machine.", candidate.title)
            except ValueError as error:
                log.warning("%s was not fetched: %s", candidate.title, error)
        if not any(candidate.name in present for candidate in offer.candidates):
            raise ValueError(f"The {tab} tab has no model.")
    if lab.deck and (missing := lab.deck.models() - present):
        raise ValueError(f"The deck needs {' and '.join(sorted(missing))}.")
