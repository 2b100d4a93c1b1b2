"""The `lg-context` command."""

from importlib import import_module

import click

# Each command is imported when it is asked for, so that one never pays for another's imports.
COMMANDS = {
    "demo": "demo",
    "replay": "replay",
    "threads": "database",
    "inspect": "inspect",
    "find": "find",
    "purge": "purge",
    "delete-threads": "delete",
    "expire-messages": "delete",
    "prune": "delete",
    "vacuum": "database",
    "convert": "migrate",
    "export": "migrate",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"{__name__}.{COMMANDS[cmd_name]}"), cmd_name.replace("-", "_")
        )
        return command

    def invoke(self, ctx: click.Context) -> object:
        from lg_context.extras import MissingExtraError

        try:
            return super().invoke(ctx)
        except MissingExtraError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands)
@click.version_option(package_name="lg-context")
def main() -> None:
    """Manage a LangGraph agent's context, and erase from its checkpoints."""
