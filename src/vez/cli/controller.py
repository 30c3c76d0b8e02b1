"""`vez controller`."""

import asyncio
import logging
from pathlib import Path

import click

from vez.api import config as configuration
from vez.controller import service
from vez.errors import UserError


@click.command()
@click.option("--config", type=click.Path(path_type=Path), help="A Kueue Configuration file.")
@click.option(
    "--local",
    is_flag=True,
    help="Run outside the cluster: install missing CRDs, and serve the webhooks on loopback.",
)
@click.option("--kubeconfig", type=click.Path(path_type=Path), help="Use this file instead of $KUBECONFIG.")
@click.option("--context", help="Use this context of the kubeconfig instead of its current one.")
def controller(config: Path | None, local: bool, kubeconfig: Path | None, context: str | None) -> None:
    """Decide which Jobs of a cluster run, where, and which give way.

    It logs `controller ready` once its webhooks answer and it decides, and runs until Ctrl-C or SIGTERM.
    """
    settings = configuration.load(config)
    if not local:
        raise UserError("installing inside a cluster is not supported yet. Run it beside the API server, with --local")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("vez").setLevel(logging.INFO)
    asyncio.run(service.run_until_signalled(settings, kubeconfig, context))
