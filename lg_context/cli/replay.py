"""`lg-context replay`: what management would do to recorded conversations."""

import ast
import gc
import json
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from lg_context.cli import accounts, options, plots
from lg_context.cli.database import plain, progress_bar
from lg_context.cli.sources import read_sources
from lg_context.replay import sweep
from lg_context.replay.play import Outcome, Replay, Settings, SettingsError
from lg_context.replay.recording import Notes
from lg_context.replay.tariff import Tariff, is_listed
from lg_context.window.prices import OUTPUT, Prices

TEXT_FILE = click.File("rb")


def parse_keywords(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
    """Keyword arguments in Python's syntax. Only literals are read, so nothing is ever run."""
    try:
        call: Any = ast.parse(f"f({', '.join(given)})", mode="eval").body
        if call.args or not all(keyword.arg for keyword in call.keywords):
            raise ValueError
        return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        raise click.BadParameter(
            f"give keyword arguments with plain values, as in '{parameter.metavar}'."
        ) from None


@click.command()
@click.argument("sources", nargs=-1, required=True)
@click.option("--max-input-tokens", type=click.IntRange(min=1), default=32_000, show_default=True)
@click.option(
    "--options",
    "given",
    multiple=True,
    callback=parse_keywords,
    metavar='recall=False, clear={"keep": 5}',
    help="The nodes' options, as you would give them to build_agent.",
)
@click.option("--system-prompt", type=TEXT_FILE, help="A text file, if the source has no prompt.")
@click.option("--tools", type=TEXT_FILE, help="A JSON list of the tools' schemas.")
@click.option("--model", default="", help="Whose prices hold. By default, the recorded model's.")
@click.option("--summarizer", default="", help="Bill this model for summaries, in place of a log.")
@click.option(
    "--prices",
    multiple=True,
    callback=parse_keywords,
    metavar="input=3, output=15",
    help="Your own dollars for a million tokens, as Prices takes them.",
)
@click.option("--thread", "thread_ids", multiple=True, help="Of a database, only this thread.")
@options.where_option
@click.option("--sample", type=click.IntRange(1), default=50, help="So many threads. [default: 50]")
@click.option("--messages-key", default="messages", show_default=True)
@click.option("--sweep", "is_sweep", is_flag=True, help="Try the main settings, and name the best.")
@click.option(
    "--max-blind",
    type=click.FloatRange(0, 100),
    default=2,
    help="The percentage of copying steps that the best may leave blind. [default: 2]",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the calls, or the sweep, in this PNG, SVG or PDF file.",
)
@options.json_option
def replay(sources: tuple[str, ...], is_sweep: bool, as_json: bool, **chosen: Any) -> None:
    """Show what SOURCES cost and keep, with and without management.

    Each is a checkpoint database (a SQLite file or a Postgres URL), a transcript of OpenAI,
    Anthropic or LangChain messages, or a log of Claude Code or Codex. A folder gives its JSON
    and JSON Lines files, and `-` is standard input.
    Nothing is written to them, and no model is called.
    """
    settings, tariff, notes = _settings(chosen), _tariff(chosen), Notes()
    if chosen["plot"]:
        plots.check(chosen["plot"])
    try:
        recordings = read_sources(sources, chosen, notes)
        gc.freeze()  # Or each full collection would walk all of the messages again.
        trials = _trials(Replay(recordings), settings, tariff, is_sweep=is_sweep)
        for where in trials[0].outcome.refused:
            notes.add("Left out of both bills, as its request alone is over the budget", where)
    except SettingsError as error:
        raise click.BadParameter(plain(error), param_hint="--options") from None
    finally:
        gc.unfreeze()
        for line in notes.lines():
            click.echo(plain(line), err=True)
    if not trials[0].outcome.calls:
        raise click.ClickException("No call fits the budget. Raise --max-input-tokens.")
    best = sweep.best(trials, chosen["max_blind"] / 100) if is_sweep else None
    if as_json:
        click.echo(json.dumps({**accounts.as_data(trials, best, tariff), "notes": notes}))
    elif best:
        accounts.show_sweep(Console(highlight=False), trials, best, tariff)
    else:
        accounts.show(Console(highlight=False), trials[0], tariff)
    if chosen["plot"]:
        plots.save(chosen["plot"], trials, best, tariff)


def _settings(chosen: dict[str, Any]) -> Settings:
    given = dict(chosen["given"])
    size = given.pop("max_input_tokens", chosen["max_input_tokens"])
    return Settings(size, given, has_summarizer=bool(chosen["summarizer"]))


def _tariff(chosen: dict[str, Any]) -> Tariff:
    tariff = Tariff(chosen["model"], chosen["summarizer"])
    if prices := chosen["prices"]:
        try:
            if not all(type(price) in (int, float) and price >= 0 for price in prices.values()):
                raise TypeError("each price is a number that is not negative")
            given = Prices(**{"output": OUTPUT * prices.get("input", 1), **prices})
        except TypeError as error:
            raise click.BadParameter(f"{error}.", param_hint="--prices") from None
        is_known = "summarizer_input" not in prices and is_listed(tariff.summarizer)
        tariff = Tariff("", tariff.summarizer if is_known else "", given)
    for name in filter(None, (tariff.model, tariff.summarizer)):
        if not is_listed(name):
            raise click.ClickException(f"No prices are known for {plain(name)}. Give --prices.")
    return tariff


def _trials(
    played: Replay, given: Settings, tariff: Tariff, *, is_sweep: bool
) -> list[sweep.Trial]:
    steps = [step for each in played.steps for step in each]
    has_tools = any(m.type == "tool" for recording in played.recordings for m in recording.messages)
    largest = int(max(step.tokens.input for step in steps))
    tried = list(sweep.candidates(given, largest, has_tools=has_tools)) if is_sweep else [given]
    trials: list[sweep.Trial] = []
    with progress_bar("Replaying") as show:
        for settings in tried:
            outcome = Outcome()
            for done, _ in enumerate(played.play(settings, outcome), len(trials) * len(steps)):
                if show:
                    show(done, len(tried) * len(steps))
            trials.append(sweep.Trial(settings, outcome, tariff.bill(outcome.calls)))
    return trials
