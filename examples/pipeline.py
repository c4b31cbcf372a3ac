"""Writes orders, and shows what arrives at the other end of pipeline.yaml. Needs pymongo; takes a URI."""

import sys
import time

from pymongo import MongoClient

shop = MongoClient(sys.argv[1] if len(sys.argv) > 1 else "mongodb://127.0.0.1:27017").shop


def show(step, expected_ids):
    """The derived collection follows a moment later."""
    deadline = time.monotonic() + 30
    while sorted(shop.paidOrders.distinct("_id")) != expected_ids:
        if time.monotonic() > deadline:
            sys.exit("paidOrders does not follow; see `ballast status`")
        time.sleep(0.01)
    print(f"{step}: {list(shop.paidOrders.find().sort('_id'))}")


shop.orders.delete_many({"_id": {"$in": [1, 2]}})
shop.orders.insert_one({"_id": 1, "customer": "ada", "prices": [5, 7], "status": "paid"})
shop.orders.insert_one({"_id": 2, "customer": "bob", "prices": [30], "status": "open"})
show("ada has paid", [1])
shop.orders.update_one({"_id": 2}, {"$set": {"status": "paid"}})
show("bob has paid", [1, 2])
shop.orders.delete_one({"_id": 1})
show("ada's order is deleted", [2])
