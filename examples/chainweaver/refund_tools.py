"""The tools behind refund.flow.yaml."""

from chainweaver import Tool
from pydantic import BaseModel

ORDERS = {"small": 500, "large": 90_000}
MOST_CENTS = 10_000


class Order(BaseModel):
    order_id: str


class Amount(BaseModel):
    cents: int


class Receipt(BaseModel):
    refunded: int


def find(order: Order) -> dict[str, int]:
    return {"cents": ORDERS[order.order_id]}


def pay(amount: Amount) -> dict[str, int]:
    if amount.cents > MOST_CENTS:
        raise ValueError("the amount is over the refund limit")
    return {"refunded": amount.cents}


find_order = Tool(
    name="find_order",
    description="Finds an order.",
    input_schema=Order,
    output_schema=Amount,
    fn=find,
)
pay_back = Tool(
    name="pay_back",
    description="Pays an amount back.",
    input_schema=Amount,
    output_schema=Receipt,
    fn=pay,
)
