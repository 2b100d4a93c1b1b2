"""Running the database commands against a back end."""

import json

from click.testing import CliRunner

from lg_context.cli import main


def run(backend, command, *arguments, **options):
    target = backend.url or str(backend.path)
    return CliRunner().invoke(
        main, [command, target, *arguments], catch_exceptions=False, **options
    )


def answer(backend, command, *arguments, **options):
    result = run(backend, command, *arguments, "--json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
