// A blog on Mongoose, which makes its own collections and indexes. Its arguments are a URI and a database.

const mongoose = require("mongoose");

const { Schema } = mongoose;
const say = (...words) => console.log(words.join(" "));

const Author = mongoose.model(
  "Author",
  new Schema({ name: String, email: { type: String, required: true, unique: true, lowercase: true } }),
);
const Post = mongoose.model(
  "Post",
  new Schema(
    {
      title: { type: String, required: true },
      slug: { type: String, unique: true, sparse: true },
      author: { type: Schema.Types.ObjectId, ref: "Author" },
      tags: { type: [String], index: true },
      comments: [{ text: String, votes: { type: Number, default: 0 } }],
      draftUntil: { type: Date, expires: "30d" },
    },
    { timestamps: true, optimisticConcurrency: true },
  ).index({ author: 1, createdAt: -1 }),
);
const Review = Post.discriminator("Review", new Schema({ stars: Number }));

async function write() {
  const [ada, bob] = await Author.create([
    { name: "Ada", email: "Ada@example.com" },
    { name: "Bob", email: "bob@example.com" },
  ]);
  await Author.create({ email: "ada@example.com" }).catch((error) => {
    say("duplicate:", error.code, JSON.stringify(error.keyValue));
  });
  await Post.insertMany([
    { title: "Engines", slug: "engines", author: ada, tags: ["math", "history"] },
    { title: "Looms", author: ada, tags: ["history"] },
  ]);
  await Review.create({ title: "On Engines", author: bob, tags: ["math"], stars: 5 });
}

async function edit() {
  const [post, stale] = [await Post.findOne({ slug: "engines" }), await Post.findOne({ slug: "engines" })];
  post.comments.push({ text: "First" }, { text: "Second" });
  post.tags.pull("history");
  await post.save();
  stale.title = "Lost";
  await stale.save().catch((error) => say("stale:", error.name));
  const second = { _id: post.id, "comments.text": "Second" };
  const voted = await Post.findOneAndUpdate(second, { $inc: { "comments.$.votes": 3 } }, { returnDocument: "after" });
  say("votes:", ...voted.comments.map((comment) => comment.votes));
  const upsert = { upsert: true, includeResultMetadata: true };
  const joined = await Author.findOneAndUpdate({ email: "cy@example.com" }, { name: "Cy" }, upsert);
  say("existed:", joined.lastErrorObject.updatedExisting);
}

async function read() {
  for await (const post of Post.find().sort("title").populate("author", "name").cursor({ batchSize: 2 })) {
    say("post:", post.title, "by", post.author.name);
  }
  say("reviews:", await Review.countDocuments(), "of", await Post.estimatedDocumentCount());
  say("search:", ...(await Post.find({ title: /engines$/i, tags: "math" }).distinct("title")).sort());
  for (const tag of await Post.aggregate().unwind("tags").sortByCount("tags")) {
    say("tag:", tag._id, tag.count);
  }
}

async function main([uri, dbName]) {
  await mongoose.connect(uri, { dbName });
  await Promise.all([Author.init(), Post.init(), Review.init()]);
  say("indexes:", ...(await Post.listIndexes()).map((index) => index.name).sort());
  await Author.collection.createIndex({ name: 1 });
  say("not in the schema:", ...(await Author.syncIndexes()));
  for (const step of [write, edit, read]) {
    await step();
  }
  await mongoose.disconnect();
}

main(process.argv.slice(2));
