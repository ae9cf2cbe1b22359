"""Schemas of the kinds that clients send, each with a value that fits it, for masks.py."""

from typing import Any

Schema = dict[str, Any]

STRING: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
OPEN: Schema = {"required": [], "additionalProperties": True}
PROSE = (
    "The mill on the east bank was rebuilt in 1874, after a flood took its wheel. Water came along a stone channel, "
    'which the locals still call "the race", and fell four metres.\nToday it houses a café and a small museum; '
    "entry is free on Sundays (水曜日は休み)."
)
CODE = (
    'def total(rows):\n    """Sum the prices."""\n    return sum(row["price"] * row.get("count", 1) for row in rows)\n'
)


def record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def array(items: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": items, **limits}


def text(**keywords: Any) -> Schema:
    return STRING | keywords


LINE = record(sku=STRING, name=STRING, count=INTEGER | {"minimum": 1, "maximum": 999}, price=NUMBER)
LINES = [
    {"sku": "A-1042", "name": "Oak paddle, oiled", "count": 24, "price": 18.5},
    {"sku": "B-77", "name": "Cast iron axle bearing", "count": 2, "price": 240},
    {"sku": "C-9", "name": "Sluice gate chain (3 m)", "count": 1, "price": 61.25},
]
NODE = record(tag={"enum": ["div", "p", "span", "ul", "li"]}, text=STRING, children=array({"$ref": "#/$defs/node"}))
LEAVES: list[Any] = [
    {"tag": "li", "text": name, "children": []} for name in ("Opening hours", "How to get here", "Contact us")
]
ACTIONS = [
    record(action={"const": "search"}, query=STRING, limit=INTEGER),
    record(action={"const": "write_file"}, path=STRING, content=STRING),
    record(action={"const": "finish"}, answer={"type": ["string", "null"]}),
]

CASES: dict[str, tuple[Schema, Any]] = {
    "tool call": (
        record(location=STRING, unit={"enum": ["celsius", "fahrenheit"]}, days=INTEGER, hourly={"type": "boolean"}),
        {"location": "São Paulo, Brazil", "unit": "celsius", "days": 5, "hourly": False},
    ),
    "invoice": (
        record(number=STRING, lines=array(LINE, minItems=1, maxItems=50), total=NUMBER, note=STRING),
        {"number": "2031-118", "lines": LINES, "total": 985.25, "note": "Deliver to the side door before noon."},
    ),
    "prose": (
        record(title=STRING, body=STRING, tags=array(STRING)),
        {"title": "A short history of the mill", "body": PROSE, "tags": ["history", "water power"]},
    ),
    "anyOf": (
        array({"anyOf": ACTIONS}),
        [
            {"action": "search", "query": "where is the total computed", "limit": 10},
            {"action": "write_file", "path": "src/billing/total.py", "content": CODE},
            {"action": "finish", "answer": None},
        ],
    ),
    "recursive": (
        {"$ref": "#/$defs/node", "$defs": {"node": NODE}},
        {"tag": "div", "text": "Visit", "children": [{"tag": "ul", "text": "", "children": LEAVES}]},
    ),
    "any object": ({"type": "object"}, {"order": {"lines": LINES, "paid": True}, "comment": "Ring twice, please."}),
    "open object": (
        record(name=STRING, description=STRING, year=INTEGER, owner=STRING) | OPEN,
        {"name": "East mill", "description": "Overshot wheel, restored", "year": 1874, "river": "Lune", "open": True},
    ),
    "maxLength": (
        record(title=text(minLength=5, maxLength=40), summary=text(maxLength=300), body=text(maxLength=100000)),
        {"title": "A short history of the mill", "summary": PROSE, "body": PROSE},
    ),
    "patterns": (
        record(
            user=text(pattern="^[a-z][a-z0-9_]{2,31}$"),
            phone=text(pattern=r"^\+?[0-9 ()-]{7,20}$"),
            heading=text(pattern="^[A-Za-z0-9 ,.]+$", maxLength=80),
            line=text(pattern="^.{1,120}$"),
        ),
        {
            "user": "mill_keeper_74",
            "phone": "+44 20 7946 0958",
            "heading": "Water, wheels and grain in the north, 1700 to 1900",
            "line": "Stone channel on the east bank: 212 m long, with two gates & a weir.",
        },
    ),
    "formats": (
        record(id=text(format="uuid"), at=text(format="date-time"), mail=text(format="email")),
        {"id": "3f2b8c1e-9a47-4d05-b6e3-71c0d9a2f584", "at": "2031-04-17T09:30:00Z", "mail": "keeper@example.org"},
    ),
}
