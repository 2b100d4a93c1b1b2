import re

from click.testing import CliRunner

from lg_context.cli import main


def test_the_demo_shows_the_savings_the_rule_and_the_erasure():
    output = CliRunner().invoke(main, ["demo"]).output
    assert "scripted" in output
    assert int(re.search(r"Billed.*\((\d+)%\)", output)[1]) < 100
    assert re.search(r"After [1-9] summaries.*\n  Take the night train", output)
    assert int(re.search(r"SqliteSaver: +(\d+) of", output)[1]) > 50
    assert re.search(r"PurgingCheckpointer: 0 of \d+ checkpoints hold it; 0 copies", output)
