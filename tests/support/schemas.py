"""Seeded random schemas and values, and `jsonschema` as the judge of a text."""

import json
from fractions import Fraction

import jsonschema

NAMES = ["a", "b", "ab", 'é"']
NUMBERS = [-10, -1.5, 0, 0.25, 1, 2, 3, 7.5, 12, 100]
STRINGS = ["", "a", "ab", "b1", "é\n.", "2024-02-29", "a@b.co", "1.2.3.4"]
PATTERNS = ["^a", "b$", "^[a-c]{2}", r"\d", '^[^"]{2}', r"é\s"]
FORMATS = ["date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def multiple_of(validator, step, value, _):
    """`jsonschema` divides doubles, and so finds that 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield jsonschema.ValidationError(f"{value} is no multiple of {step}")


Validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"multipleOf": multiple_of})


def faults(schema, text):
    """What `jsonschema` finds wrong with a text, formats included."""
    value = json.loads(text)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # no infinity, and no lone surrogate
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert set(FORMATS) <= set(checker.checkers)
    return [error.message for error in Validator(schema, format_checker=checker).iter_errors(value)]


def random_value(random, depth=2):
    kind = random.randrange(7 if depth else 4)
    if kind < 4:
        return random.choice([[None, True, False], NUMBERS, NUMBERS, STRINGS][kind])
    if kind == 4:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    return {name: random_value(random, depth - 1) for name in random.sample(NAMES, random.randrange(3))}


def random_schema(random, depth=3, inside=False):
    """`inside` is whether an item or a property lies on the way from the root, so that a $ref to that can end."""
    if random.random() < 0.08:
        return random.choice([True, False, {"$ref": "#"} if inside else {}])

    def part():
        return random_schema(random, depth - 1, inside=True)

    def same():
        return random_schema(random, depth - 1, inside)

    def some(items):
        return random.sample(items, random.randint(1, 2))

    def sizes(noun):
        return {"min" + noun: lambda: random.randrange(3), "max" + noun: lambda: random.randrange(4)}

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    groups = {
        "number": dict.fromkeys(bounds, lambda: random.choice(NUMBERS))
        | {"multipleOf": lambda: random.choice([2, 3, 0.5, 10])},
        "string": sizes("Length")
        | {"pattern": lambda: random.choice(PATTERNS), "format": lambda: random.choice(FORMATS)},
        "constant": {
            "const": lambda: random_value(random),
            "enum": lambda: [random_value(random, 1) for _ in range(3)],
            "type": lambda: some(TYPES),
        },
    }
    if depth:
        groups["array"] = sizes("Items") | {"items": part, "prefixItems": lambda: [part() for _ in some(NAMES)]}
        groups["object"] = sizes("Properties") | {
            "properties": lambda: {name: part() for name in some(NAMES)},
            "required": lambda: some(NAMES),
            "additionalProperties": lambda: random.choice([False, part()]),
            "patternProperties": lambda: {pattern: part() for pattern in some(PATTERNS)},
            "propertyNames": lambda: random_schema(random, 0),
            "dependentRequired": lambda: {random.choice(NAMES): some(NAMES)},
        }
        groups["logic"] = dict.fromkeys(
            ["allOf", "anyOf", "oneOf"], lambda: [same() for _ in range(random.randint(2, 3))]
        )
        groups["logic"] |= dict.fromkeys(["not", "if", "then", "else"], same)
    group = random.choice([*groups, *(["logic", "object"] if depth else [])])
    schema = {name: groups[group][name]() for name in random.sample(list(groups[group]), random.randint(1, 3))}
    if group in TYPES and random.random() < 0.6:
        schema["type"] = random.choice(["number", "integer"]) if group == "number" else group
    return schema
