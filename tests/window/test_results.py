"""Packing loses nothing, and excerpts and digests keep what is rare."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lg_context.window.results import packing
from lg_context.window.results.digest import digest
from lg_context.window.results.excerpt import excerpt
from lg_context.window.results.lines import lines_of

quick = settings(max_examples=150, derandomize=True, deadline=None)
keys = st.sampled_from(["id", "name", "städte", "a b", '"', "$rows", ""])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
scalars |= st.sampled_from([0, 1, 1.0, "1", True])


def tables(inner):
    def rows(names):
        return st.lists(st.fixed_dictionaries(dict.fromkeys(names, inner)), max_size=5)

    return st.lists(keys, max_size=4).flatmap(rows)


values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=4) | st.dictionaries(keys, v) | tables(v), max_leaves=25
)


def untabulated(value):
    if isinstance(value, list):
        return list(map(untabulated, value))
    if not isinstance(value, dict):
        return value
    if "$rows" not in value:
        return {key: untabulated(part) for key, part in value.items()}
    rows = value["$rows"]
    if "$columns" in value:
        rows = [dict(zip(value["$columns"], row, strict=True)) for row in rows]
    return [untabulated(value.get("$in_every_row", {}) | row) for row in rows]


def exactly(value):
    return json.dumps(value, sort_keys=True)


@quick
@given(values, st.sampled_from([None, 1, 4]), st.booleans())
def test_packed_json_unpacks_to_the_same_value(value, indent, escaped):
    text = json.dumps({"result": value}, indent=indent, ensure_ascii=escaped)
    packed = packing.with_compact_json(f"### Result\n{text}\nDone.")
    first, rest = packed.split("\n", 1)
    middle, last = rest.rsplit("\n", 1)
    assert (first, last) == ("### Result", "Done.")
    unpacked = json.loads(middle) if '"$rows"' in text else untabulated(json.loads(middle))
    assert exactly(unpacked) == exactly({"result": value})


def test_a_wide_table_keeps_its_keys_beside_their_values():
    rows = [{f"k{k}": n * k for k in range(20)} for n in range(5)]
    packed = json.loads(packing.with_compact_json(json.dumps(rows)))
    assert packed["$rows"][2]["k7"] == 14
    assert untabulated(packed) == rows


@pytest.mark.parametrize("number", ["1.10", "1e400", "0.12345678901234567890123", "-0", "9" * 5000])
def test_numbers_are_packed_as_they_were_written(number):
    assert packing.with_compact_json(f'{{ "n": {number} }}') == f'{{"n":{number}}}'


@pytest.mark.parametrize(
    "text",
    [
        '{ "a": 1, "a": 2 }',
        '{ "a": "\\ud800" }',
        '{ "a": [1, 2',
        "[\n" * 50_000,
        '{\n"a":\n' * 20_000,
    ],
    ids=["repeated key", "lone surrogate", "cut off", "deep lists", "deep objects"],
)
def test_json_that_cannot_be_packed_exactly_stays_as_it_is(text):
    assert packing.with_compact_json(text) == text


@quick
@given(st.randoms(use_true_random=False))
def test_references_unpack_to_the_lines_that_they_stand_for(rng):
    pool = [f"line {n} " + "x" * rng.choice([0, 90, 200]) for n in range(12)] + ["", ""]
    earlier = {name: "\n".join(rng.choices(pool, k=30)) for name in ("r1", "r2")}
    lines = []
    for _ in range(4):
        source, start = rng.choice(list(earlier.values())).split("\n"), rng.randrange(30)
        lines += [*source[start : start + rng.randrange(20)], *rng.choices(pool, k=2)]
    packed, names = packing.without_repeats(text := "\n".join(lines), earlier)

    def expand(match):
        assert match[3] in names
        return "\n".join(earlier[match[3]].split("\n")[int(match[1]) - 1 : int(match[2])])

    reference = r"\[\.\.\. lines (\d+)-(\d+) of the earlier result (\w+) again \.\.\.\]"
    assert re.sub(reference, expand, packed) == text


@quick
@given(st.text(" \n\\n},.ab", max_size=300), st.integers(2, 40))
def test_lines_add_up_to_their_text(text, width):
    assert "".join(lines := lines_of(text, width)) == text
    assert max(map(len, lines), default=0) <= width


def log(rng, count):
    paths = ["users", "orders", "cart", "search"]
    return [
        f"2026-03-{rng.randrange(1, 29):02} INFO req={rng.getrandbits(48):x} GET "
        f"/api/{rng.choice(paths)}/{rng.randrange(9999)} took {rng.randrange(900)} ms"
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "rare",
    [
        "2026-03-09 ERROR payment gateway refused the certificate",
        "2026-03-09 WARN disk on node seven is nearly full",
        "Speicher voll, der Dienst wird neu gestartet",
    ],
)
def test_an_excerpt_of_a_log_keeps_its_one_odd_line_and_its_ends(rare, seed):
    rng = random.Random(seed)
    lines = log(rng, 4000)
    lines.insert(rng.randrange(1000, 3000), rare)
    shown = excerpt("\n".join(lines), "[note]", 4000)
    assert rare in shown
    assert shown.startswith(lines[0])
    assert shown.endswith(lines[-1])
    assert shown.count("[note]") == 1
    assert len(shown) < 4600


def test_one_error_is_not_drowned_by_a_common_one():
    lines = [f"ERROR retry {n} of the upstream call timed out" for n in range(5000)]
    lines[2345] = "ERROR the ledger is corrupt"
    assert "ledger is corrupt" in excerpt("\n".join(lines), "", 2000)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("pack", [str, packing.with_compact_json])
def test_an_excerpt_of_records_keeps_the_one_with_a_rare_value(indent, pack):
    rng = random.Random(0)
    rows = [
        {"id": n, "name": "".join(rng.choices("abcdefgh", k=8)), "state": "shipped"}
        for n in range(3000)
    ]
    rows[1777]["state"] = "lost"
    shown = excerpt(pack(json.dumps(rows, indent=indent)), "", 6000)
    assert "lost" in shown
    assert rows[1777]["name"] in shown


def test_an_excerpt_of_code_outlines_the_part_that_it_leaves_out():
    rng = random.Random(0)

    def name():
        return "".join(rng.choices("abcdefghijklmnop", k=7))

    heads = [f"def {name()}({name()}):" for _ in range(40)]
    body = (
        f"{head}\n" + "".join(f"    {name()} = {name()}\n" for _ in range(40)) for head in heads
    )
    shown = excerpt("\n".join(body), "", 8000)
    assert all(head in shown for head in heads)


def test_a_digest_keeps_ids_and_the_failure_and_drops_the_format():
    rows = [
        {"order_id": f"ZX-{n}{chr(65 + n)}71", "archived": False, "note": None, "kind": "standard"}
        for n in range(12)
    ]
    text = f"Found 12 orders\n{json.dumps(rows, indent=2)}\nError: page 2 could not be read"
    shown = digest(text, len(text) // 4)
    assert all(row["order_id"] in shown for row in rows)
    assert shown.startswith("Found 12 orders")
    assert shown.endswith("Error: page 2 could not be read")
    assert "archived" not in shown


@pytest.mark.parametrize(
    "ending",
    [
        "test_tax.py::test_rounding FAILED",
        '  "success": false,\n  "message": "the card was not accepted"',
        "Segmentation fault (core dumped)\nexit code 139",
    ],
)
def test_a_digest_keeps_a_failure_that_only_the_text_states(ending):
    passed = "".join(f"test_error_pages.py::test_case_{n:x}a{n} PASSED\n" for n in range(400))
    shown = digest(passed + ending, 600)
    assert all(line.strip() in shown for line in ending.splitlines())


@pytest.mark.parametrize(
    ("record", "usual", "rare"),
    [
        ('10.0.0.{n} "GET /{name}/{n} HTTP/1.1" {value} {n}\n', "200", "500"),
        ("job{n},{name},{value}\n", "0", "13137"),
        ("<tr><td>{n}</td><td>{name}</td><td>{value}</td></tr>", "In stock", "Sold out"),
        ("({n}, '{name}', '{value}'), ", "paid", "overdue"),
    ],
)
def test_an_excerpt_keeps_the_record_with_another_status(record, usual, rare):
    rng, names = random.Random(0), ["Ann", "Bob", "Cy", "Dee"]
    records = [record.format(n=n, name=rng.choice(names), value=usual) for n in range(4000)]
    records[2017] = record.format(n=2017, name="Ann", value=rare)
    assert records[2017].strip() in excerpt("".join(records), "", 6000)
