"""Facts planted early in a long chat and asked for late, answered by a real model.

    python -m benchmarks.facts --model NAME --base-url http://127.0.0.1:8080/v1

Any OpenAI-compatible server will do; a key, if it needs one, goes in FACTS_API_KEY. The chats are
shuffled from the model-written turns below, so the replies in them are scripted. The real model
writes every summary and answers every question, each asked on its own fork of the finished chat.
"""

import argparse
import json
import os
import random
import re
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call
from langchain_core.caches import InMemoryCache
from langchain_core.messages import trim_messages
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, build_agent
from lg_context.scripted import ScriptedModel

SYSTEM = "You are a helpful assistant. Answer questions about the user from the chat, briefly."

# What is said; a question in the same words; one in other words; the possible values.
FACTS = [
    ("My dog is called {}.", "What is my dog called?", "Which name does our pet answer to?",
     "Biscuit Waffles Gizmo Pretzel"),
    ("I live in {} these days.", "Where do I live?", "Which city is my home?",
     "Trieste Tampere Ghent Dunedin"),
    ("I am allergic to {}.", "What am I allergic to?", "Which food makes me ill?",
     "sesame celery mustard kiwi"),
    ("My booking reference is {}.", "What is my booking reference?",
     "Which code did I get for the reservation?", "KX4471 TR9082 MB3316 ZD7754"),
    ("I work as a {}.", "What do I work as?", "What is my job?",
     "locksmith pharmacist surveyor beekeeper"),
    ("My sister's name is {}.", "What is my sister's name?", "Who is my sibling?",
     "Ingrid Paloma Noor Odette"),
    ("My locker number is {}.", "What is my locker number?",
     "Where do I keep my things at the gym?", "582 317 946 463"),
    ("I am learning to play the {}.", "What am I learning to play?",
     "Which instrument do I practise?", "oboe banjo cello accordion"),
]  # fmt: skip
# No two turns are alike: given a repeated pattern, a small model continues it, whatever is asked.
SMALL_TALK = """
Why does my bread come out so dense?
Usually the dough has not risen for long enough. Leave it somewhere warm until it doubles, and check that the yeast is fresh by stirring a pinch into sugared water.
How do you stop a dog from pulling on the lead?
Stand still whenever the lead goes tight, and walk on only once it slackens. Reward the moments at your side. It tends to take three or four weeks of patience.
When is the best time for booking a flight?
For short trips, six to eight weeks ahead is often cheapest. Tuesdays and Wednesdays cost less than weekends, and a nearby airport can save more than any date.
The leaves on my tomatoes are turning yellow.
That points to too much water or too little nitrogen. Let the top of the soil dry out, remove the lowest leaves, and feed the plants every fortnight through summer.
Any tips for learning Spanish verbs?
Begin with the twenty most common, in the present tense only. Say whole sentences aloud instead of reciting tables, and add the past once those come without thinking.
Should the ceiling or the walls be painted first?
The ceiling, because drips land on whatever is below. Cut in the edges with a brush, roll the rest while they are still wet, and leave the woodwork until last.
How much should go into an emergency fund?
Three to six months of essential spending is the usual advice. Keep it in a separate account that pays some interest, and fill it by standing order on payday.
My knees ache after running.
You may have added distance too quickly. Rest for a few days, then raise the weekly total by a tenth at most. See a physiotherapist if there is any swelling.
Is it hard to find work in Berlin without German?
Software firms and universities often manage in English, while hospitals, schools and offices of the state do not. Finding a flat is commonly the harder part.
What makes a good present for a colleague's sister?
Something that gets used up is safest with a person you hardly know: good olive oil, tea, or flowers. Add a short card, and avoid clothes and perfume.
Which chess opening suits a beginner?
The Italian Game teaches sound habits. You take the centre, bring out a knight and a bishop, and castle early. Puzzles will improve you faster than memorized lines.
The chain on my bike keeps slipping.
Measure it for wear, since a stretched chain rides over the teeth. If it passes, the gear cable probably needs tightening by a quarter turn at the adjuster.
Why is the sky red at sunset?
Low sunlight crosses far more air than it does at noon. Blue light scatters away along that path, which leaves the reds and oranges to reach your eyes.
I keep waking up at four in the morning.
Alcohol, late coffee and a warm bedroom are frequent causes. Get up at the same hour daily, and read in dim light if sleep has not returned in twenty minutes.
How do I get red wine out of a tablecloth?
Blot it at once without rubbing, then rinse from the back with cold water. Soak it in oxygen bleach overnight, and skip the dryer until the mark has gone.
Recommend a short classic novel.
Try The Old Man and the Sea. It runs to about 120 pages, the language is plain, and the story of a fisherman and a marlin can be read in an evening.
My laptop has become very slow.
Look at what starts with the system and switch off whatever is not needed. Free a fifth of the disk, too. On an older machine, more memory helps the most.
What is the trick to fluffy rice?
Rinse until the water runs clear, use one and a half cups of water to each cup, and keep the lid on. Ten minutes of rest off the heat finishes it.
How often does a cactus need water?
About every third week in summer and hardly at all in winter. Gritty soil and a pot with a hole matter more than the schedule, as wet roots soon rot.
I get nervous before giving a talk.
Learn the first minute by heart, because nerves fade once you are under way. Rehearse standing up, breathe out slowly, and pick a friendly face to address.
What causes the tides?
The Moon pulls harder on the near side of the Earth than on the far side, which stretches the oceans into two bulges. The Sun adds a smaller effect.
Is it worth sharpening cheap kitchen knives?
Yes, soft steel takes an edge quickly, though it loses it sooner. A whetstone of 1000 grit and a steady angle of twenty degrees are all that it takes.
What should I pack for a day in the hills?
Take a waterproof jacket, a warm layer, two litres of water, some lunch, a paper map and a torch. Tell somebody your route and when to expect you back.
My photos indoors are always blurry.
The shutter stays open too long in weak light. Move nearer a window, raise the sensitivity, and brace your elbows on a table as you press the button.
How can I choose a strong password?
String together five random words, and never use the result on two sites. A password manager will remember the rest, and a second factor covers most leaks.
Why does the radiator stay cold at the top?
Air is trapped inside. Turn the heating off, open the small valve with a key until water appears, close it again, and check the pressure at the boiler.
Who built the first printing press in Europe?
Johannes Gutenberg, in Mainz, around 1440. His real invention was a way to cast metal letters in quantity, and within fifty years presses stood in 200 towns.
The coffee I brew tastes bitter.
Grind a little coarser or shorten the brewing time. Water just off the boil is hot enough, and stale oils in the pot can spoil even very good beans.
How do I attract birds to a balcony?
Put out sunflower hearts and a shallow dish of water, near a plant that gives cover. Finches and tits may need a couple of weeks to discover the spot.
My inbox is out of control.
Archive everything older than a month, then unsubscribe from each newsletter as it arrives. Handle mail twice a day, answering short ones on the spot.
""".strip().splitlines()  # noqa: E501


def conversation(seed):
    """The turns, with the facts in the first third, and the questions with their answers."""
    rng = random.Random(seed)
    chat = [SMALL_TALK[line : line + 2] for line in range(0, len(SMALL_TALK), 2)]
    rng.shuffle(chat)
    questions = []
    places = rng.sample(range(len(chat) // 3), len(FACTS))
    for number, (said, same, other, values) in enumerate(FACTS):
        value = rng.choice(values.split())
        chat[places[number]][0] = f"{said.format(value)} {chat[places[number]][0]}"
        reworded = (seed + number) % 2
        questions.append((other if reworded else same, value, "other" if reworded else "same"))
    return chat, questions


def langchain(model, *middleware):
    return create_agent(
        model, system_prompt=SYSTEM, middleware=middleware, checkpointer=InMemorySaver()
    )


def trimming(model, budget, summarizer):
    count = Budget(budget, system_prompt=SYSTEM).count

    @wrap_model_call
    def trim(request, handler):
        kept = trim_messages(
            request.messages, max_tokens=budget, token_counter=count, start_on="human"
        )
        return handler(request.override(messages=kept))

    return langchain(model, trim)


def summarization(model, budget, summarizer):
    """Tuned as in benchmarks.policies: its default of 20 kept messages outgrows a small budget."""
    trigger, keep = ("tokens", int(0.75 * budget)), ("tokens", int(0.15 * budget))
    return langchain(model, SummarizationMiddleware(summarizer, trigger=trigger, keep=keep))


def ours(model, budget, summarizer, **options):
    saver = InMemorySaver()
    return build_agent(model, (), SYSTEM, budget, summarizer, checkpointer=saver, **options)


POLICIES = {
    "Whole chat, over budget": lambda model, *_: langchain(model),
    "Trimming": trimming,
    "LangChain summarization": summarization,
    "lg-context": ours,
    "lg-context, no summarizer": lambda model, budget, _: ours(model, budget, None),
    "lg-context, no recall": lambda *given: ours(*given, recall=False),
}


def holds(text, value):
    return bool(re.search(rf"\b{value}\b", text, re.IGNORECASE))


def trial(policy, seed, options, answerer, summarizer):
    """Play one chat, and yield a record of each question."""
    chat, questions = conversation(seed)
    replies, prompts = (reply for _, reply in chat), []

    def script(prompt):
        prompts.append(prompt)
        return next(replies, None) or answerer.invoke(prompt)

    agent = policy(ScriptedModel(script=script), options.budget, summarizer)
    thread = {"configurable": {"thread_id": "chat"}}
    for said, _ in chat:
        agent.invoke({"messages": [("user", said)]}, thread)
    end = agent.get_state(thread).config
    for question, value, wording in questions:
        answer = agent.invoke({"messages": [("user", question)]}, end)["messages"][-1]
        prompt = "\n".join(f"{message.type}: {message.text}" for message in prompts[-1])
        yield {
            "question": question,
            "value": value,
            "wording": wording,
            "answer": answer.text,
            "right": holds(answer.text, value),
            "shown": holds(prompt, value),
            "tokens": Budget(options.budget).count(prompts[-1]),
            "prompt": prompt,
        }


def table(records):
    print("| Policy | Right | Same words | Other words | Fact in the prompt | Largest prompt |")
    print("|---" * 6 + "|")
    for label, each in records.items():
        asked = Counter(record["wording"] for record in each)
        right = Counter(record["wording"] for record in each if record["right"])
        print(
            f"| {label} | {right.total()} of {len(each)} | {right['same']} of {asked['same']} "
            f"| {right['other']} of {asked['other']} | {sum(r['shown'] for r in each)} "
            f"| {max(r['tokens'] for r in each):,} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--budget", type=int, default=700)
    parser.add_argument("--chats", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=160, help="for a summary; 1/4 an answer")
    parser.add_argument("--policy", action="append", choices=POLICIES, help="by default, all")
    parser.add_argument("--log", type=Path, help="write each prompt and answer here, as JSON lines")
    options = parser.parse_args()

    answerer, summarizer = (
        ChatOpenAI(
            model=options.model,
            base_url=options.base_url,
            api_key=os.environ.get("FACTS_API_KEY", "none"),
            temperature=0,
            cache=InMemoryCache(),  # Forks of one chat ask for the same summary.
            extra_body={"max_tokens": tokens},  # The client would send a name that few know.
        )
        for tokens in (options.max_tokens // 4, options.max_tokens)
    )
    records = defaultdict(list)
    with open(options.log or os.devnull, "w", buffering=1) as log:
        for seed, label in product(range(options.chats), options.policy or POLICIES):
            for record in trial(POLICIES[label], seed, options, answerer, summarizer):
                records[label].append(record)
                print(json.dumps({"policy": label, "chat": seed, **record}), file=log)
    print(
        f"{options.model}, {options.chats} chats of {len(SMALL_TALK) // 2} turns with scripted "
        f"replies, a budget of {options.budget:,} tokens\n"
    )
    table(records)


if __name__ == "__main__":
    main()
