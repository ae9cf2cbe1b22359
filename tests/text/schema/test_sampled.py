"""Texts drawn at random through the masks, and others made apart from them, as `jsonschema` judges them."""

import datetime
import decimal
import enum
import ipaddress
import json
import random
import uuid
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl
from support import schemas


class Unit(enum.Enum):
    METRE = "m"
    MICROMETRE = "µm"
    INCH = '"'


class Length(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: Literal["length"]
    value: float = Field(gt=0, le=1e6)
    unit: Unit = Unit.METRE


class Count(BaseModel):
    kind: Literal["count"]
    value: int = Field(ge=-5, lt=1000, multiple_of=5)


class Part(BaseModel):
    name: str = Field(min_length=1, max_length=8)
    size: Annotated[Length | Count, Field(discriminator="kind")]
    parts: list["Part"] = Field(default=[], max_length=2)


class Order(BaseModel):
    key: uuid.UUID
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3,5}$")
    placed: datetime.datetime
    due: datetime.date | None = None
    wait: datetime.timedelta
    place: tuple[float, float]
    stock: dict[Unit, Annotated[int, Field(ge=0)]]


class Host(BaseModel):
    page: HttpUrl
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    labels: dict[str, list[str] | bool]


class Price(BaseModel):
    amount: decimal.Decimal


def check_samples(schema, result):
    assert "error" not in result, (schema, result["error"])
    whole = [text for text in result["samples"] if text is not None]
    for text in whole:
        assert schemas.faults(schema, text) == [], (schema, text)
    return len(whole)


@pytest.mark.parametrize("model", [Length, Part, Order, Host, Price])
def test_samples_for_pydantic_models_are_valid(probe, model):
    schema = model.model_json_schema()
    assert check_samples(schema, probe(schema, samples=50)) >= 45


@pytest.mark.parametrize("name", schemas.FORMATS)
def test_samples_of_a_format_are_valid(probe, name):
    schema = {"type": "string", "format": name}
    assert check_samples(schema, probe(schema, samples=40)) == 40


def test_random_schemas_take_nothing_invalid(probe):
    sampled = valid = taken = 0
    for seed in range(400):
        generator = random.Random(seed)
        schema = schemas.random_schema(generator)
        texts = [json.dumps(schemas.random_value(generator), ensure_ascii=False) for _ in range(12)]
        result = probe(schema, texts=texts, samples=4, seed=seed)
        good = [not schemas.faults(schema, text) for text in texts]
        if "error" in result:
            assert "cannot be enforced" in result["error"] or "no value satisfies" in result["error"], (seed, result)
            assert "cannot be enforced" in result["error"] or not any(good), (seed, schema)
            continue
        sampled += check_samples(schema, result)
        for text, is_valid, accepted in zip(texts, good, result["accepted"], strict=True):
            assert is_valid or not accepted, (seed, schema, text)
        valid += sum(good)
        taken += sum(result["accepted"])
    assert sampled >= 1000
    assert taken >= 0.95 * valid
