// The lending library of harness/mongo_apps.py, on the Node.js driver.

const { Readable } = require("node:stream");
const { buffer } = require("node:stream/consumers");
const { pipeline } = require("node:stream/promises");
const { GridFSBucket, MongoClient } = require("mongodb");

const GENRES = ["drama", "novel", "poetry"];

const say = (...words) => console.log(words.join(" "));

function book(number) {
  return { isbn: `isbn-${number}`, title: `Book ${number}`, genre: GENRES[number % 3], year: 1700 + number, copies: 2 };
}

async function stock(library) {
  const books = library.collection("books");
  await books.createIndexes([{ key: { isbn: 1 }, unique: true }, { key: { genre: 1, year: -1 } }]);
  say("indexes:", ...(await books.indexes()).map((index) => index.name).sort());
  say("inserted:", (await books.insertMany(Array.from({ length: 250 }, (_, number) => book(number)))).insertedCount);
  await books.insertOne(book(7)).catch((error) => say("duplicate:", error.code));
  const oldPoetry = { genre: "poetry", year: { $lt: 1800 } };
  say("restocked:", (await books.updateMany(oldPoetry, { $inc: { copies: 1 } })).modifiedCount);
  say("discarded:", (await books.deleteMany({ year: { $gte: 1940 } })).deletedCount);
  const done = await books.bulkWrite([
    { insertOne: { document: book(250) } },
    { updateOne: { filter: { isbn: "isbn-1" }, update: { $set: { title: "Emma" } } } },
    { updateOne: { filter: { isbn: "isbn-251" }, update: { $set: book(251) }, upsert: true } },
    { deleteOne: { filter: { isbn: "isbn-0" } } },
  ]);
  say("bulk:", done.insertedCount, done.modifiedCount, done.upsertedCount, done.deletedCount);
}

async function lend(library) {
  const [books, loans] = [library.collection("books"), library.collection("loans")];
  const take = { $inc: { copies: -1 } };
  const lent = await books.findOneAndUpdate({ isbn: "isbn-7", copies: { $gt: 0 } }, take, { returnDocument: "after" });
  say("copies left:", lent.copies);
  const done = await library.client.bulkWrite([
    { name: "insertOne", namespace: loans.namespace, document: { member: "ada", isbn: "isbn-7" } },
    { name: "insertOne", namespace: loans.namespace, document: { member: "bob", isbn: "isbn-1" } },
    { name: "updateOne", namespace: books.namespace, filter: { isbn: "isbn-1" }, update: take },
  ]);
  say("client bulk:", done.insertedCount, done.modifiedCount);
}

async function report(library) {
  const books = library.collection("books");
  say("found:", (await books.findOne({ isbn: "isbn-7" })).title);
  say("counted:", await books.countDocuments({ genre: "novel" }), "of", await books.estimatedDocumentCount());
  say("genres:", ...(await books.distinct("genre")).sort());
  const newest = await books.find().sort({ year: -1 }).batchSize(40).toArray();
  say("cursor:", newest.length, "from", newest[0].year, "to", newest.at(-1).year);
  const shelves = [{ $group: { _id: "$genre", copies: { $sum: "$copies" } } }, { $sort: { _id: 1 } }];
  for await (const genre of books.aggregate(shelves)) {
    say("shelf:", genre._id, genre.copies);
  }
  const join = { from: "books", localField: "isbn", foreignField: "isbn", as: "book" };
  const loans = [{ $lookup: join }, { $unwind: "$book" }, { $sort: { member: 1 } }];
  for await (const loan of library.collection("loans").aggregate(loans)) {
    say("loan:", loan.member, loan.book.title);
  }
}

async function scan(library) {
  const bucket = new GridFSBucket(library);
  const pages = Buffer.from(Array.from({ length: 700_000 }, (_, number) => number % 251));
  await pipeline(Readable.from([pages]), bucket.openUploadStream("emma.pdf"));
  const copy = await buffer(bucket.openDownloadStreamByName("emma.pdf"));
  say("file:", copy.length, copy.equals(pages) ? "intact" : "damaged");
}

async function main([uri, name]) {
  const client = await MongoClient.connect(uri);
  for (const step of [stock, lend, report, scan]) {
    await step(client.db(name));
  }
  await client.close();
}

main(process.argv.slice(2));
