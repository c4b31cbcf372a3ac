//! The lending library of harness/mongo_apps.py, on the Rust driver.

use futures_util::{AsyncReadExt, AsyncWriteExt, TryStreamExt};
use mongodb::bson::{Document, doc, serialize_to_document};
use mongodb::error::{ErrorKind, Result, WriteFailure};
use mongodb::options::{DeleteOneModel, IndexOptions, ReturnDocument, UpdateOneModel, WriteModel};
use mongodb::{Client, Collection, Database, IndexModel};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Book {
    isbn: String,
    title: String,
    genre: String,
    year: i32,
    copies: i32,
}

#[derive(Deserialize)]
struct Shelf {
    #[serde(rename = "_id")]
    genre: String,
    copies: i32,
}

#[derive(Deserialize)]
struct Loan {
    member: String,
    book: Book,
}

fn book(number: i32) -> Book {
    let genre = ["drama", "novel", "poetry"][number as usize % 3].into();
    Book { isbn: format!("isbn-{number}"), title: format!("Book {number}"), genre, year: 1700 + number, copies: 2 }
}

fn update(books: &Collection<Book>, isbn: &str, change: Document, upsert: bool) -> WriteModel {
    let model = UpdateOneModel::builder().namespace(books.namespace()).filter(doc! { "isbn": isbn });
    model.update(change).upsert(upsert).build().into()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let client = Client::with_uri_str(&arguments[1]).await?;
    let library = client.database(&arguments[2]);
    let (books, loans) = (library.collection("books"), library.collection("loans"));
    stock(&books).await?;
    lend(&books, &loans).await?;
    report(&books, &loans).await?;
    scan(&library).await
}

async fn stock(books: &Collection<Book>) -> Result<()> {
    let unique = IndexOptions::builder().unique(true).build();
    let by_isbn = IndexModel::builder().keys(doc! { "isbn": 1 }).options(unique).build();
    books.create_indexes([by_isbn, IndexModel::builder().keys(doc! { "genre": 1, "year": -1 }).build()]).await?;
    let mut names = books.list_index_names().await?;
    names.sort();
    println!("indexes: {}", names.join(" "));
    println!("inserted: {}", books.insert_many((0..250).map(book)).await?.inserted_ids.len());
    let repeated = books.insert_one(book(7)).await;
    if let Err(ErrorKind::Write(WriteFailure::WriteError(error))) = repeated.map_err(|error| *error.kind) {
        println!("duplicate: {}", error.code);
    }
    let old_poetry = doc! { "genre": "poetry", "year": { "$lt": 1800 } };
    println!("restocked: {}", books.update_many(old_poetry, doc! { "$inc": { "copies": 1 } }).await?.modified_count);
    println!("discarded: {}", books.delete_many(doc! { "year": { "$gte": 1940 } }).await?.deleted_count);
    // This driver has bulk writes on the client alone.
    let changes = [
        books.insert_one_model(book(250))?.into(),
        update(books, "isbn-1", doc! { "$set": { "title": "Emma" } }, false),
        update(books, "isbn-251", doc! { "$set": serialize_to_document(&book(251))? }, true),
        DeleteOneModel::builder().namespace(books.namespace()).filter(doc! { "isbn": "isbn-0" }).build().into(),
    ];
    let done = books.client().bulk_write(changes).verbose_results().await?.summary;
    println!("bulk: {} {} {} {}", done.inserted_count, done.modified_count, done.upserted_count, done.deleted_count);
    Ok(())
}

async fn lend(books: &Collection<Book>, loans: &Collection<Document>) -> Result<()> {
    let (take, available) = (doc! { "$inc": { "copies": -1 } }, doc! { "isbn": "isbn-7", "copies": { "$gt": 0 } });
    if let Some(lent) =
        books.find_one_and_update(available, take.clone()).return_document(ReturnDocument::After).await?
    {
        println!("copies left: {}", lent.copies);
    }
    let changes = [
        loans.insert_one_model(doc! { "member": "ada", "isbn": "isbn-7" })?.into(),
        loans.insert_one_model(doc! { "member": "bob", "isbn": "isbn-1" })?.into(),
        update(books, "isbn-1", take, false),
    ];
    let done = books.client().bulk_write(changes).await?;
    println!("client bulk: {} {}", done.inserted_count, done.modified_count);
    Ok(())
}

async fn report(books: &Collection<Book>, loans: &Collection<Document>) -> Result<()> {
    if let Some(found) = books.find_one(doc! { "isbn": "isbn-7" }).await? {
        println!("found: {}", found.title);
    }
    let novels = books.count_documents(doc! { "genre": "novel" }).await?;
    println!("counted: {novels} of {}", books.estimated_document_count().await?);
    let genres = books.distinct("genre", doc! {}).await?;
    let mut genres: Vec<_> = genres.iter().filter_map(|genre| genre.as_str()).collect();
    genres.sort();
    println!("genres: {}", genres.join(" "));
    let newest: Vec<_> = books.find(doc! {}).sort(doc! { "year": -1 }).batch_size(40).await?.try_collect().await?;
    println!("cursor: {} from {} to {}", newest.len(), newest[0].year, newest[newest.len() - 1].year);
    let group = doc! { "$group": { "_id": "$genre", "copies": { "$sum": "$copies" } } };
    let mut shelves = books.aggregate([group, doc! { "$sort": { "_id": 1 } }]).with_type::<Shelf>().await?;
    while let Some(shelf) = shelves.try_next().await? {
        println!("shelf: {} {}", shelf.genre, shelf.copies);
    }
    let join = doc! { "$lookup": { "from": "books", "localField": "isbn", "foreignField": "isbn", "as": "book" } };
    let pipeline = [join, doc! { "$unwind": "$book" }, doc! { "$sort": { "member": 1 } }];
    let mut lent = loans.aggregate(pipeline).with_type::<Loan>().await?;
    while let Some(loan) = lent.try_next().await? {
        println!("loan: {} {}", loan.member, loan.book.title);
    }
    Ok(())
}

async fn scan(library: &Database) -> Result<()> {
    let (bucket, pages) = (library.gridfs_bucket(None), Vec::from_iter((0..251).cycle().take(700_000)));
    let mut upload = bucket.open_upload_stream("emma.pdf").await?;
    upload.write_all(&pages).await?;
    upload.close().await?;
    let mut copy = Vec::new();
    bucket.open_download_stream_by_name("emma.pdf").await?.read_to_end(&mut copy).await?;
    println!("file: {} {}", copy.len(), if copy == pages { "intact" } else { "damaged" });
    Ok(())
}
