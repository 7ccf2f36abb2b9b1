"""The record class of the typed XComs. Airflow deserializes a dataclass only from an importable module."""

from dataclasses import dataclass


@dataclass
class StockRow:
    id: int
    name: str
    amount: float
