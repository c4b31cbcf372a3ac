import java.io.IOException;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * A Kafka Streams application. It joins `orders` with `payments` into `paid`, and counts each customer's paid orders
 * by the minute into `counts`. Its argument is a file of settings.
 */
public final class PaidOrders {
    private static final Duration MINUTE = Duration.ofMinutes(1);
    // No record is late, so the results do not depend on how the partitions interleave.
    private static final Duration GRACE = Duration.ofDays(1);

    private PaidOrders() {}

    public static void main(String[] arguments) throws IOException, InterruptedException {
        Properties settings = new Properties();
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        try (Reader file = Files.newBufferedReader(Path.of(arguments[0]))) {
            settings.load(file);
        }
        var failed = new CountDownLatch(1);
        try (var streams = new KafkaStreams(topology(), settings)) {
            streams.setGlobalStateRestoreListener(new Restores());
            streams.setStateListener((state, before) -> {
                if (state == KafkaStreams.State.ERROR) {
                    failed.countDown();
                }
            });
            streams.start();
            failed.await();
        }
        System.exit(1);
    }

    private static Topology topology() {
        var builder = new StreamsBuilder();
        KStream<String, String> paid = builder.<String, String>stream("orders")
                .join(
                        builder.<String, String>stream("payments"),
                        (customer, amount) -> customer + " " + amount,
                        JoinWindows.ofTimeDifferenceAndGrace(MINUTE, GRACE),
                        StreamJoined.as("join"));
        paid.to("paid");
        paid.groupBy((order, value) -> value.split(" ")[0], Grouped.as("customers"))
                .windowedBy(TimeWindows.ofSizeAndGrace(MINUTE, GRACE))
                .count(Materialized.as("counts"))
                .toStream()
                .map((key, count) -> KeyValue.pair(key.key() + " " + key.window().start(), count.toString()))
                .to("counts");
        return builder.build();
    }

    private static final class Restores implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition changelog, String store, long start, long end) {}

        @Override
        public void onBatchRestored(TopicPartition changelog, String store, long end, long records) {}

        @Override
        public void onRestoreEnd(TopicPartition changelog, String store, long records) {
            if (records > 0) {
                System.out.println("restored " + store);
            }
        }
    }
}
