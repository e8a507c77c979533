"""The `dagformer` command."""

import inspect
import logging
import os
from typing import Any

import typer

from dagformer.ui.settings import Settings


def run(**options: Any) -> None:
    """Rewire a language model and see what happens.

    DAGFORMER_PASSWORD locks the page. DAGFORMER_HANDOFF_KEY is the larger model's API key.
    """
    from dagformer.ui import server  # Gradio takes seconds to import, and --help needs none of it

    try:
        settings = Settings(**options)
        (server.download if settings.download else server.serve)(settings)
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error


run.__signature__ = inspect.signature(Settings)  # type: ignore[attr-defined]


def main() -> None:
    # Or the handoff's client first calls the hub, and waits for it where there is no network.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dagformer").setLevel(logging.INFO)
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(context_settings={"auto_envvar_prefix": "DAGFORMER"})(run)
    app()
