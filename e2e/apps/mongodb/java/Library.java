import static com.mongodb.client.model.Filters.and;
import static com.mongodb.client.model.Filters.eq;
import static com.mongodb.client.model.Filters.gt;
import static com.mongodb.client.model.Filters.gte;
import static com.mongodb.client.model.Filters.lt;
import static com.mongodb.client.model.Updates.inc;
import static com.mongodb.client.model.Updates.set;

import com.mongodb.MongoWriteException;
import com.mongodb.client.MongoClient;
import com.mongodb.client.MongoClients;
import com.mongodb.client.MongoCollection;
import com.mongodb.client.MongoDatabase;
import com.mongodb.client.gridfs.GridFSBuckets;
import com.mongodb.client.model.Accumulators;
import com.mongodb.client.model.Aggregates;
import com.mongodb.client.model.DeleteOneModel;
import com.mongodb.client.model.FindOneAndUpdateOptions;
import com.mongodb.client.model.IndexModel;
import com.mongodb.client.model.IndexOptions;
import com.mongodb.client.model.Indexes;
import com.mongodb.client.model.InsertOneModel;
import com.mongodb.client.model.ReturnDocument;
import com.mongodb.client.model.Sorts;
import com.mongodb.client.model.UpdateOneModel;
import com.mongodb.client.model.UpdateOptions;
import com.mongodb.client.model.bulk.ClientNamespacedWriteModel;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.bson.Document;

/** The lending library of harness/mongo_apps.py, on the Java driver. */
public final class Library {
    private static final List<String> GENRES = List.of("drama", "novel", "poetry");

    public record Book(String isbn, String title, String genre, int year, int copies) {
        static Book of(int number) {
            return new Book("isbn-" + number, "Book " + number, GENRES.get(number % 3), 1700 + number, 2);
        }
    }

    public record Loan(String member, String isbn) {}

    private final MongoClient client;
    private final MongoDatabase library;
    private final MongoCollection<Book> books;
    private final MongoCollection<Loan> loans;

    private Library(MongoClient client, String name) {
        this.client = client;
        library = client.getDatabase(name);
        books = library.getCollection("books", Book.class);
        loans = library.getCollection("loans", Loan.class);
    }

    public static void main(String[] arguments) {
        try (var client = MongoClients.create(arguments[0])) {
            var library = new Library(client, arguments[1]);
            library.stock();
            library.lend();
            library.report();
            library.scan();
        }
    }

    private void stock() {
        books.createIndexes(List.of(
                new IndexModel(Indexes.ascending("isbn"), new IndexOptions().unique(true)),
                new IndexModel(Indexes.compoundIndex(Indexes.ascending("genre"), Indexes.descending("year")))));
        var indexes = books.listIndexes().map(index -> index.getString("name")).into(new TreeSet<>());
        say("indexes:", String.join(" ", indexes));
        say("inserted:", books.insertMany(IntStream.range(0, 250).mapToObj(Book::of).toList()).getInsertedIds().size());
        try {
            books.insertOne(Book.of(7));
        } catch (MongoWriteException error) {
            say("duplicate:", error.getCode());
        }
        var oldPoetry = and(eq("genre", "poetry"), lt("year", 1800));
        say("restocked:", books.updateMany(oldPoetry, inc("copies", 1)).getModifiedCount());
        say("discarded:", books.deleteMany(gte("year", 1940)).getDeletedCount());
        var upsert = new UpdateOptions().upsert(true);
        var done = books.bulkWrite(List.of(
                new InsertOneModel<>(Book.of(250)),
                new UpdateOneModel<>(eq("isbn", "isbn-1"), set("title", "Emma")),
                new UpdateOneModel<>(eq("isbn", "isbn-251"), new Document("$set", Book.of(251)), upsert),
                new DeleteOneModel<>(eq("isbn", "isbn-0"))));
        var upserted = done.getUpserts().size();
        say("bulk:", done.getInsertedCount(), done.getModifiedCount(), upserted, done.getDeletedCount());
    }

    private void lend() {
        var take = inc("copies", -1);
        var after = new FindOneAndUpdateOptions().returnDocument(ReturnDocument.AFTER);
        say("copies left:", books.findOneAndUpdate(and(eq("isbn", "isbn-7"), gt("copies", 0)), take, after).copies());
        var done = client.bulkWrite(List.of(
                ClientNamespacedWriteModel.insertOne(loans.getNamespace(), new Loan("ada", "isbn-7")),
                ClientNamespacedWriteModel.insertOne(loans.getNamespace(), new Loan("bob", "isbn-1")),
                ClientNamespacedWriteModel.updateOne(books.getNamespace(), eq("isbn", "isbn-1"), take)));
        say("client bulk:", done.getInsertedCount(), done.getModifiedCount());
    }

    private void report() {
        say("found:", books.find(eq("isbn", "isbn-7")).first().title());
        say("counted:", books.countDocuments(eq("genre", "novel")), "of", books.estimatedDocumentCount());
        say("genres:", String.join(" ", books.distinct("genre", String.class).into(new TreeSet<>())));
        var newest = books.find().sort(Sorts.descending("year")).batchSize(40).into(new ArrayList<>());
        say("cursor:", newest.size(), "from", newest.get(0).year(), "to", newest.get(newest.size() - 1).year());
        var shelves = List.of(
                Aggregates.group("$genre", Accumulators.sum("copies", "$copies")),
                Aggregates.sort(Sorts.ascending("_id")));
        for (var genre : books.aggregate(shelves, Document.class)) {
            say("shelf:", genre.get("_id"), genre.get("copies"));
        }
        var join = List.of(
                Aggregates.lookup("books", "isbn", "isbn", "book"),
                Aggregates.unwind("$book"),
                Aggregates.sort(Sorts.ascending("member")));
        for (var loan : loans.aggregate(join, Document.class)) {
            say("loan:", loan.get("member"), loan.get("book", Document.class).get("title"));
        }
    }

    private void scan() {
        var bucket = GridFSBuckets.create(library);
        var pages = new byte[700_000];
        for (int number = 0; number < pages.length; number++) {
            pages[number] = (byte) (number % 251);
        }
        bucket.uploadFromStream("emma.pdf", new ByteArrayInputStream(pages));
        var copy = new ByteArrayOutputStream();
        bucket.downloadToStream("emma.pdf", copy);
        say("file:", copy.size(), Arrays.equals(copy.toByteArray(), pages) ? "intact" : "damaged");
    }

    private static void say(Object... words) {
        System.out.println(Arrays.stream(words).map(String::valueOf).collect(Collectors.joining(" ")));
    }
}
