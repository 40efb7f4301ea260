"""Tools over a SQLite database of food orders, which is made from sample data on first use.

It is `data/orders.sqlite3`, or the file that ORDERS_DATABASE names. Delete it to start afresh.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

_DATA = Path(__file__).parent / "data"


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    """One writer at a time: the calls of a turn, and several runs, may come at once."""
    path = os.environ.get("ORDERS_DATABASE") or _DATA / "orders.sqlite3"
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database, database:
        database.row_factory = sqlite3.Row
        database.execute("BEGIN IMMEDIATE")
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in (_DATA / "orders.sql").read_text(encoding="utf-8").split(";\n"):
                database.execute(statement)
        yield database


def _order(database: sqlite3.Connection, customer_id: str, order_id: str) -> dict[str, Any]:
    order = database.execute(
        "SELECT id, placed, status, note, coalesce(cents, 0) / 100.0 AS refunded "
        "FROM orders LEFT JOIN refunds ON order_id = id WHERE customer_id = ? AND id = ?",
        (customer_id, order_id.strip().upper()),
    ).fetchone()
    if order is None:
        raise LookupError(f"this customer has no order {order_id}")
    query = "SELECT name, cents FROM items WHERE order_id = ?"
    items = database.execute(query, (order["id"],)).fetchall()
    return {
        **order,
        "items": [{"name": name, "price": cents / 100} for name, cents in items],
        "total": sum(cents for _, cents in items) / 100,
    }


def list_orders(customer_id: str) -> list[dict[str, Any]]:
    """List the customer's orders, newest first.

    Args:
        customer_id: Whose orders.
    """
    query = "SELECT id, placed, status FROM orders WHERE customer_id = ? ORDER BY placed DESC"
    with _transaction() as database:
        return [dict(row) for row in database.execute(query, (customer_id,))]


def get_order(customer_id: str, order_id: str) -> dict[str, Any]:
    """Get an order with its items, their prices in dollars, and any refund.

    Args:
        customer_id: Whose order.
        order_id: The order's id, such as A-1001.
    """
    with _transaction() as database:
        return _order(database, customer_id, order_id)


def refund_order(
    customer_id: str, order_id: str, amount: float, reason: str, idempotency_key: str
) -> str:
    """Refund all or part of an order. An order can be refunded once.

    Args:
        customer_id: Whose order.
        order_id: The order's id, such as A-1001.
        amount: Dollars, up to the order's total.
        reason: Why, in a few words.
    """
    # The engine passes `idempotency_key`: the same for every try of one call, also after a crash.
    with _transaction() as database:
        order, cents = _order(database, customer_id, order_id), round(amount * 100)
        query = "SELECT 1 FROM refunds WHERE idempotency_key = ?"
        if not database.execute(query, (idempotency_key,)).fetchone():
            if order["refunded"]:
                raise ValueError(f"{order['id']} has had its refund, of ${order['refunded']:.2f}")
            if not 0 < cents / 100 <= order["total"]:
                raise ValueError(f"the amount must be from $0.01 to ${order['total']:.2f}")
            row = (order["id"], cents, reason, idempotency_key)
            database.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", row)
        return f"Refunded ${cents / 100:.2f} on order {order['id']}."
