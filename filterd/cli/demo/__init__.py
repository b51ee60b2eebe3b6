"""`filterd demo`."""

import click


@click.command("demo")
@click.option("--once", is_flag=True, help="Exit when the samples are done.")
def command(once: bool) -> None:
    """Send sample mail and SMS through a scratch daemon."""
    import uvloop

    from filterd.cli.demo import scratch

    uvloop.run(scratch.run(click.echo, once=once))
