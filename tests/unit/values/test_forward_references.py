import pydantic

from dagwire.values.conversion.convert import convert_value


class Shipment(pydantic.BaseModel):
    """A model with a forward reference. Use it in only one test, because the first use resolves the reference."""

    part: "Shipment | Parcel"


class Parcel(pydantic.BaseModel):
    weight: int


def test_a_model_with_an_unresolved_forward_reference_is_converted():
    shipment = convert_value({"part": {"weight": 3}}, Shipment | Parcel, "the argument")
    assert shipment.part == Parcel(weight=3)
