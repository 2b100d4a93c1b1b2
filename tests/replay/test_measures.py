import random

from lg_context.replay.measures import Head, Meter, Sources, is_blind, words_kept
from tests.support import reply, step, user

TOOLS = Head("tools", 100)


def test_only_a_long_unchanged_start_is_cached():
    meter, (a, b, c) = Meter(lambda message: len(message.text)), (user(x * 600) for x in "abc")
    assert meter.send(TOOLS, [a])[:3] == (700, 0, 700)
    assert meter.send(TOOLS, [a, b])[:3] == (1300, 0, 1300)
    assert meter.send(TOOLS, [a, b, c])[:3] == (1900, 1300, 600)
    assert meter.send(TOOLS, [user(a.text), b, a])[:3] == (1900, 1300, 600)
    assert meter.send(TOOLS, [a, b])[:3] == (1300, 1300, 0)
    assert meter.send(Head("others", 100), [a, b])[:3] == (1300, 0, 1300)


def test_a_step_is_blind_if_its_prompt_lacks_what_it_copies_in_any_format():
    sources, earlier = Sources(), step('{"file": "src/app/main.py", "line": "x = load(\\"a\\")"}')
    sources.add([*earlier, reply("The model's own_invention.")])
    call, _ = step("", args={"edit": 'open src/app/main.py\nx  =  load("a")\nown_invention'})
    assert (copied := sources.copied_by(call)) == {"src/app/main.py", "x=load(a)"}
    assert not is_blind(earlier, copied)
    assert is_blind([user("src/app/main.py")], copied)


def test_the_quick_search_finds_what_a_plain_one_does():
    chance = random.Random(0)
    texts = ["".join(chance.choices("ab北", k=300)) for _ in range(20)]
    (sources := Sources()).add(map(user, texts))
    pieces = {"".join(chance.choices("ab北", k=chance.randint(8, 10))) for _ in range(500)}
    expected = {piece for piece in pieces if any(piece in text for text in texts)}
    assert sources.copied_by(step("", args={"lines": list(pieces)})[0]) == expected != pieces
    assert expected


def test_the_users_words_count_only_as_whole_lines_of_their_own():
    history = [user("Keep it short.\nUse metres."), reply("Yes."), user("Go on.")]
    prompt = [user("User: Keep it short.\nUse me"), reply("Use metres."), history[-1]]
    assert words_kept(prompt, history) == (20, 31)
