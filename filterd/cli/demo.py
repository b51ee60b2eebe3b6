"""`filterd demo`."""

import click


@click.command("demo")
@click.option("--once", is_flag=True, help="Exit when the samples are done.")
def command(once: bool) -> None:
    """Send sample mail and SMS through a scratch daemon."""
    import uvloop

    from filterd import demo

    uvloop.run(demo.run(click.echo, once=once))
