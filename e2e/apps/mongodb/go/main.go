// Library is the lending library of harness/mongo_apps.py, on the Go driver.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

type book struct {
	ISBN, Title, Genre string
	Year, Copies       int
}

type loan struct {
	Member, ISBN string
	Book         *book `bson:",omitempty"`
}

var ctx = context.Background()

func newBook(number int) book {
	genre := []string{"drama", "novel", "poetry"}[number%3]
	return book{fmt.Sprint("isbn-", number), fmt.Sprint("Book ", number), genre, 1700 + number, 2}
}

func main() {
	client := must(mongo.Connect(options.Client().ApplyURI(os.Args[1])))
	for _, step := range []func(*mongo.Database){stock, lend, report, scan} {
		step(client.Database(os.Args[2]))
	}
	check(client.Disconnect(ctx))
}

func stock(library *mongo.Database) {
	books := library.Collection("books")
	must(books.Indexes().CreateMany(ctx, []mongo.IndexModel{
		{Keys: bson.M{"isbn": 1}, Options: options.Index().SetUnique(true)},
		{Keys: bson.D{{Key: "genre", Value: 1}, {Key: "year", Value: -1}}},
	}))
	var names []string
	for _, index := range must(books.Indexes().ListSpecifications(ctx)) {
		names = append(names, index.Name)
	}
	fmt.Println("indexes:", sorted(names))
	var shipment []book
	for number := range 250 {
		shipment = append(shipment, newBook(number))
	}
	fmt.Println("inserted:", len(must(books.InsertMany(ctx, shipment)).InsertedIDs))
	_, err := books.InsertOne(ctx, newBook(7))
	if refusal, ok := errors.AsType[mongo.WriteException](err); ok {
		fmt.Println("duplicate:", refusal.WriteErrors[0].Code)
	}
	oldPoetry := bson.M{"genre": "poetry", "year": bson.M{"$lt": 1800}}
	fmt.Println("restocked:", must(books.UpdateMany(ctx, oldPoetry, bson.M{"$inc": bson.M{"copies": 1}})).ModifiedCount)
	fmt.Println("discarded:", must(books.DeleteMany(ctx, bson.M{"year": bson.M{"$gte": 1940}})).DeletedCount)
	done := must(books.BulkWrite(ctx, []mongo.WriteModel{
		&mongo.InsertOneModel{Document: newBook(250)},
		&mongo.UpdateOneModel{Filter: bson.M{"isbn": "isbn-1"}, Update: bson.M{"$set": bson.M{"title": "Emma"}}},
		&mongo.UpdateOneModel{Filter: bson.M{"isbn": "isbn-251"}, Update: bson.M{"$set": newBook(251)}, Upsert: new(true)},
		&mongo.DeleteOneModel{Filter: bson.M{"isbn": "isbn-0"}},
	}))
	fmt.Println("bulk:", done.InsertedCount, done.ModifiedCount, done.UpsertedCount, done.DeletedCount)
}

func lend(library *mongo.Database) {
	take, available := bson.M{"$inc": bson.M{"copies": -1}}, bson.M{"isbn": "isbn-7", "copies": bson.M{"$gt": 0}}
	after := options.FindOneAndUpdate().SetReturnDocument(options.After)
	var lent book
	check(library.Collection("books").FindOneAndUpdate(ctx, available, take, after).Decode(&lent))
	fmt.Println("copies left:", lent.Copies)
	change := func(collection string, model mongo.ClientWriteModel) mongo.ClientBulkWrite {
		return mongo.ClientBulkWrite{Database: library.Name(), Collection: collection, Model: model}
	}
	done := must(library.Client().BulkWrite(ctx, []mongo.ClientBulkWrite{
		change("loans", &mongo.ClientInsertOneModel{Document: loan{Member: "ada", ISBN: "isbn-7"}}),
		change("loans", &mongo.ClientInsertOneModel{Document: loan{Member: "bob", ISBN: "isbn-1"}}),
		change("books", &mongo.ClientUpdateOneModel{Filter: bson.M{"isbn": "isbn-1"}, Update: take}),
	}))
	fmt.Println("client bulk:", done.InsertedCount, done.ModifiedCount)
}

func report(library *mongo.Database) {
	books := library.Collection("books")
	var found book
	check(books.FindOne(ctx, bson.M{"isbn": "isbn-7"}).Decode(&found))
	fmt.Println("found:", found.Title)
	novels := must(books.CountDocuments(ctx, bson.M{"genre": "novel"}))
	fmt.Println("counted:", novels, "of", must(books.EstimatedDocumentCount(ctx)))
	var genres []string
	check(books.Distinct(ctx, "genre", bson.M{}).Decode(&genres))
	fmt.Println("genres:", sorted(genres))
	newest := all[book](books.Find(ctx, bson.M{}, options.Find().SetSort(bson.M{"year": -1}).SetBatchSize(40)))
	fmt.Println("cursor:", len(newest), "from", newest[0].Year, "to", newest[len(newest)-1].Year)
	shelves := []bson.M{
		{"$group": bson.M{"_id": "$genre", "copies": bson.M{"$sum": "$copies"}}},
		{"$sort": bson.M{"_id": 1}},
	}
	for _, genre := range all[bson.M](books.Aggregate(ctx, shelves)) {
		fmt.Println("shelf:", genre["_id"], genre["copies"])
	}
	join := []bson.M{
		{"$lookup": bson.M{"from": "books", "localField": "isbn", "foreignField": "isbn", "as": "book"}},
		{"$unwind": "$book"},
		{"$sort": bson.M{"member": 1}},
	}
	for _, loan := range all[loan](library.Collection("loans").Aggregate(ctx, join)) {
		fmt.Println("loan:", loan.Member, loan.Book.Title)
	}
}

func scan(library *mongo.Database) {
	bucket, pages := library.GridFSBucket(), make([]byte, 700_000)
	for number := range pages {
		pages[number] = byte(number % 251)
	}
	must(bucket.UploadFromStream(ctx, "emma.pdf", bytes.NewReader(pages)))
	var received bytes.Buffer
	length, state := must(bucket.DownloadToStreamByName(ctx, "emma.pdf", &received)), "damaged"
	if bytes.Equal(received.Bytes(), pages) {
		state = "intact"
	}
	fmt.Println("file:", length, state)
}

func sorted(words []string) string {
	slices.Sort(words)
	return strings.Join(words, " ")
}

func all[T any](cursor *mongo.Cursor, err error) (documents []T) {
	check(must(cursor, err).All(ctx, &documents))
	return documents
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
