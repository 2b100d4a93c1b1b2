"""What `Forget`'s built-in rule does with everyday sentences and with plain orders.

python -m benchmarks.forget [SET...]

The sets are in tests/nodes/sentences. They are model-written and model-labelled.
"""

import sys

from tests.nodes.test_forget import outcome, sentences


def main():
    print("| Set | Sentences | Erased | Notice | Orders | Erased | Model told | Neither |")
    for name in sys.argv[1:] or ["*"]:
        talk = [(c, *outcome(c["said"], c["request"])) for c in sentences("not_orders", name)]
        orders = [(c, *outcome(c["said"], c["request"])) for c in sentences("orders", name)]
        left = [told for case, said, told in orders if case["secret"] in "".join(said)]
        wrong = sum(said != case["said"] for case, said, _ in talk)
        row = [name, len(talk), wrong, sum(told for *_, told in talk), len(orders)]
        row += [len(orders) - len(left), sum(left), len(left) - sum(left)]
        print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    main()
