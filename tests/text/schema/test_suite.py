"""The JSON Schema Test Suite. Run with -s for the figures of docs/structured.md."""

import itertools
import json
from collections import Counter

LAYOUTS = [{"separators": (",", ":")}, {}, {"indent": 2}]


def reorderings(value):
    """The value as it is, and then with the keys of its objects in every other order."""
    if isinstance(value, list):
        return [list(items) for items in itertools.product(*map(reorderings, value))]
    if not isinstance(value, dict):
        return [value]
    return [
        dict(zip(keys, items, strict=True))
        for keys in itertools.permutations(value)
        for items in itertools.product(*(reorderings(value[key]) for key in keys))
    ]


def test_no_invalid_instance_is_accepted(probe, test_data):
    counts = Counter()
    for path in sorted((test_data / "data" / "json-schema").glob("*.json")):
        for group in json.loads(path.read_text()):
            error = probe(group["schema"]).get("error", "")
            empty = "no value satisfies" in error
            counts["schemas", "unsatisfiable" if empty else "refused" if error else "compiled"] += 1
            for case in group["tests"]:
                where = f"{path.name}: {group['description']}: {case['description']}"
                assert not (empty and case["valid"]), where
                orders = reorderings(case["data"])
                texts = [json.dumps(order, ensure_ascii=False, **layout) for order in orders for layout in LAYOUTS]
                texts.append(json.dumps(case["data"], ensure_ascii=True))
                accepted = [False] * len(texts) if error else probe(group["schema"], texts=texts)["accepted"]
                assert len(set(accepted[: len(LAYOUTS)])) == 1, where
                assert case["valid"] or not any(accepted), where
                counts["valid" if case["valid"] else "invalid", "all"] += 1
                counts["valid", "as written"] += accepted[0]
                counts["valid", "in our order"] += any(accepted)
                if case["valid"] and not any(accepted):
                    print("left out:", where, error)
    print(*sorted(counts.items()), sep="\n")
    assert counts["valid", "as written"] >= 0.9 * counts["valid", "all"]
    assert counts["valid", "in our order"] >= 0.95 * counts["valid", "all"]
