"""The lending library of harness/mongo_apps.py, on pymongo."""

import sys
from typing import Any

from gridfs import GridFSBucket
from pymongo import DeleteOne, IndexModel, InsertOne, MongoClient, ReturnDocument, UpdateOne
from pymongo.database import Database
from pymongo.errors import DuplicateKeyError

Document = dict[str, Any]
GENRES = ("drama", "novel", "poetry")


def book(number: int) -> Document:
    genre, year = GENRES[number % 3], 1700 + number
    return {"isbn": f"isbn-{number}", "title": f"Book {number}", "genre": genre, "year": year, "copies": 2}


def stock(library: Database[Document]) -> None:
    books = library.books
    books.create_indexes([IndexModel("isbn", unique=True), IndexModel([("genre", 1), ("year", -1)])])
    print("indexes:", *sorted(index["name"] for index in books.list_indexes()))
    print("inserted:", len(books.insert_many(map(book, range(250))).inserted_ids))
    try:
        books.insert_one(book(7))
    except DuplicateKeyError as error:
        print("duplicate:", error.code)
    old_poetry = {"genre": "poetry", "year": {"$lt": 1800}}
    print("restocked:", books.update_many(old_poetry, {"$inc": {"copies": 1}}).modified_count)
    print("discarded:", books.delete_many({"year": {"$gte": 1940}}).deleted_count)
    changes: list[InsertOne[Document] | UpdateOne | DeleteOne] = [
        InsertOne(book(250)),
        UpdateOne({"isbn": "isbn-1"}, {"$set": {"title": "Emma"}}),
        UpdateOne({"isbn": "isbn-251"}, {"$set": book(251)}, upsert=True),
        DeleteOne({"isbn": "isbn-0"}),
    ]
    done = books.bulk_write(changes)
    print("bulk:", done.inserted_count, done.modified_count, done.upserted_count, done.deleted_count)


def lend(library: Database[Document]) -> None:
    take = {"$inc": {"copies": -1}}
    available = {"isbn": "isbn-7", "copies": {"$gt": 0}}
    lent = library.books.find_one_and_update(available, take, return_document=ReturnDocument.AFTER)
    print("copies left:", lent and lent["copies"])
    changes: list[InsertOne[Document] | UpdateOne] = [
        InsertOne({"member": "ada", "isbn": "isbn-7"}, namespace=library.loans.full_name),
        InsertOne({"member": "bob", "isbn": "isbn-1"}, namespace=library.loans.full_name),
        UpdateOne({"isbn": "isbn-1"}, take, namespace=library.books.full_name),
    ]
    done = library.client.bulk_write(changes)
    print("client bulk:", done.inserted_count, done.modified_count)


def report(library: Database[Document]) -> None:
    books = library.books
    found = books.find_one({"isbn": "isbn-7"})
    print("found:", found and found["title"])
    print("counted:", books.count_documents({"genre": "novel"}), "of", books.estimated_document_count())
    print("genres:", *sorted(books.distinct("genre")))
    newest = list(books.find(batch_size=40).sort("year", -1))
    print("cursor:", len(newest), "from", newest[0]["year"], "to", newest[-1]["year"])
    for genre in books.aggregate([{"$group": {"_id": "$genre", "copies": {"$sum": "$copies"}}}, {"$sort": {"_id": 1}}]):
        print("shelf:", genre["_id"], genre["copies"])
    join = {"from": "books", "localField": "isbn", "foreignField": "isbn", "as": "book"}
    for loan in library.loans.aggregate([{"$lookup": join}, {"$unwind": "$book"}, {"$sort": {"member": 1}}]):
        print("loan:", loan["member"], loan["book"]["title"])


def scan(library: Database[Document]) -> None:
    bucket, pages = GridFSBucket(library), bytes(number % 251 for number in range(700_000))
    bucket.upload_from_stream("emma.pdf", pages)
    copy = bucket.open_download_stream_by_name("emma.pdf").read()
    print("file:", len(copy), "intact" if copy == pages else "damaged")


if __name__ == "__main__":
    client: MongoClient[Document]
    with MongoClient(sys.argv[1]) as client:
        for step in (stock, lend, report, scan):
            step(client[sys.argv[2]])
