"""Tests of unknown keys, reserved keys and the unset fields of pydantic models."""

import dataclasses
from typing import Any, NamedTuple, TypedDict
from uuid import UUID, uuid4

import attrs
import msgspec
import pydantic
import pytest

from dagwire.errors import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_for_wire, encode_raw

MISSPELLED_ORDER = {"amount": 100, "discount_pct": 30}


class OrderFields:
    amount: int
    discount_percent: int = 0


class StructOrder(msgspec.Struct, omit_defaults=True):
    amount: int
    discount_percent: int = 0


class ModelOrder(pydantic.BaseModel, OrderFields): ...


def define_order_class(decorator):
    namespace = {"__annotations__": {"amount": int, "discount_percent": int}, "discount_percent": 0}
    return decorator(type("Order", (), namespace))


DataclassOrder = define_order_class(dataclasses.dataclass)
ORDER_CLASSES = [
    DataclassOrder,
    *map(define_order_class, (attrs.define, pydantic.dataclasses.dataclass)),
    StructOrder,
    ModelOrder,
]


def build_nested_cases(order_class, data):
    """Return `(value, annotation, path)` for each container type that nests `data` as an `order_class`."""
    field = [("order", order_class)]
    return [
        (data, order_class | None, ""),
        ([{"amount": 1}, data], list[order_class], "$[1]"),
        ({"a": (data,)}, dict[str, tuple[order_class, ...]], "$['a'][0]"),
        ({"order": data}, dataclasses.make_dataclass("Basket", field), "$.order"),
        ([{"order": data}], list[TypedDict("Basket", {"order": order_class})], "$[0].order"),
        ((data,), NamedTuple("Basket", field), "$[0]"),
    ]


@pytest.mark.parametrize("order_class", ORDER_CLASSES)
def test_an_unknown_key_is_an_error_if_a_field_uses_its_default(round_trip, order_class):
    for data, annotation, path in build_nested_cases(order_class, MISSPELLED_ORDER):
        with pytest.raises(InvalidValue, match=r"key `discount_pct`.* default for `discount_percent`") as error:
            round_trip(data, annotation)
        assert path in str(error.value)


@pytest.mark.parametrize("order_class", [DataclassOrder, ModelOrder])
def test_a_key_that_pydantic_drops_in_a_nested_record_is_an_error(round_trip, order_class):
    basket_class = pydantic.create_model("Basket", orders=(dict[int, list[order_class]], ...))
    with pytest.raises(InvalidValue, match=r"`discount_pct`.* at `\$.orders\['7'\]\[0\]`"):
        round_trip({"orders": {7: [MISSPELLED_ORDER]}}, basket_class)


@pytest.mark.parametrize("order_class", ORDER_CLASSES)
@pytest.mark.parametrize("data", [{"amount": 1}, {"amount": 1, "discount_percent": 0, "note": "unused"}])
def test_conversion_allows_either_extra_keys_or_default_values(round_trip, order_class, data):
    assert round_trip([data], list[order_class]) == [order_class(amount=1)]


def test_a_union_does_not_fall_back_to_a_member_that_drops_more_keys(round_trip):
    with pytest.raises(InvalidValue, match="`discount_pct`"):
        round_trip(MISSPELLED_ORDER, DataclassOrder | dataclasses.make_dataclass("Empty", []))
    assert round_trip(MISSPELLED_ORDER, DataclassOrder | dict) == MISSPELLED_ORDER


def test_a_validator_may_rename_a_key(round_trip):
    class RenamingOrder(ModelOrder):
        note: str = ""

        @pydantic.model_validator(mode="before")
        @classmethod
        def rename_discount(cls, data):
            return data | {"discount_percent": data["discount_pct"]}

    assert round_trip(MISSPELLED_ORDER, RenamingOrder).discount_percent == 30


@pytest.mark.parametrize("key", ["__dagwire_sealed__", "__dagwire_unset__", "__classname__"])
def test_encoding_rejects_a_reserved_key(key):
    with pytest.raises(InvalidValue, match=rf"result\[0\] has one of the keys.*{key}"):
        encode_raw([{key: "x"}], "result")


class ContactModel(pydantic.BaseModel, frozen=True, populate_by_name=True):
    name: str = ""
    email: str | None = pydantic.Field(None, alias="emailAddress")


class Team(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)
    lead: ContactModel | None = None
    members: list[ContactModel] = []
    by_floor: dict[int, tuple[ContactModel, ...]] = {}
    guests: frozenset[ContactModel] = frozenset()


@dataclasses.dataclass
class Update:
    contact: ContactModel


ADA, CLEARED = ContactModel(name="Ada"), ContactModel(email=None)


def test_round_trip_preserves_unset_fields(round_trip):
    assert round_trip(ADA, ContactModel).model_dump(exclude_unset=True) == {"name": "Ada"}
    assert round_trip(Update(CLEARED), Update).contact.model_dump(exclude_unset=True) == {"email": None}
    assert round_trip({"a": [ADA]}, dict[str, list[ContactModel | int]])["a"][0].model_fields_set == {"name"}
    assert round_trip(pydantic.RootModel[list[ContactModel]]([ADA]), list[ContactModel])[0].model_fields_set == {"name"}


def test_round_trip_preserves_unset_fields_of_nested_models(round_trip):
    team = Team(lead=ADA, members=[CLEARED, ADA], by_floor={2: (ADA,)}, guests={ADA})
    received = round_trip(team, Team)
    assert received == team
    assert received.model_dump_json(exclude_unset=True) == team.model_dump_json(exclude_unset=True)


@pytest.mark.parametrize("annotation", [Any, dict, dict[str, Any]])
def test_model_converts_to_a_dict_of_all_fields_without_a_model_annotation(round_trip, annotation):
    received = round_trip(Team(lead=ADA), annotation)
    assert type(received) is type(received["lead"]) is dict
    assert received["lead"] == encode_for_wire(ADA, "result") == {"name": "Ada", "emailAddress": None}


def test_tags_stored_without_a_wrapper_are_decoded():
    contact = {"name": "Ada", "emailAddress": None, "__dagwire_unset__": ["emailAddress"]}
    array = {"__dagwire_sealed__": "ndarray items", "items": [], "dtype": "<i8", "shape": [0]}
    stored = decode_raw(msgspec.Raw(msgspec.msgpack.encode([contact, array])), "result")
    assert convert_value(stored, Any, "result") == [{"name": "Ada", "emailAddress": None}, []]
    assert convert_value(stored[0], ContactModel, "result").model_fields_set == {"name"}
