import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes to an empty topic with each codec, and checks that each record is read at its acknowledged offset. */
public final class RoundTrip {
    private static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    private static final int RECORDS_PER_CODEC = 300;

    private record Place(int partition, long offset) {}

    private RoundTrip() {}

    public static void main(String[] arguments) throws ExecutionException, InterruptedException {
        String bootstrap = arguments[0];
        String topic = arguments[1];
        Map<Place, String> written = new HashMap<>();
        for (String codec : CODECS) {
            written.putAll(produce(bootstrap, topic, codec));
        }
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                    .map(info -> new TopicPartition(topic, info.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            long stored = consumer.endOffsets(partitions).values().stream().mapToLong(Long::longValue).sum();
            Map<Place, String> read = consume(consumer, stored);
            if (!read.equals(written)) {
                throw new AssertionError("the " + read.size() + " records read differ from those written");
            }
            System.out.printf("read %d records from %d partitions%n", read.size(), partitions.size());
        }
    }

    private static Map<Place, String> produce(String bootstrap, String topic, String codec)
            throws ExecutionException, InterruptedException {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "compression.type", codec);
        List<Future<RecordMetadata>> answers = new ArrayList<>();
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int number = 0; number < RECORDS_PER_CODEC; number++) {
                answers.add(producer.send(new ProducerRecord<>(topic, "key" + number, codec + number)));
            }
        }
        Map<Place, String> written = new HashMap<>();
        for (int number = 0; number < RECORDS_PER_CODEC; number++) {
            RecordMetadata answer = answers.get(number).get();
            written.put(new Place(answer.partition(), answer.offset()), codec + number);
        }
        return written;
    }

    private static Map<Place, String> consume(KafkaConsumer<String, String> consumer, long count) {
        Map<Place, String> read = new HashMap<>();
        Instant deadline = Instant.now().plusSeconds(60);
        while (read.size() < count && Instant.now().isBefore(deadline)) {
            for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(200))) {
                if (read.put(new Place(record.partition(), record.offset()), record.value()) != null) {
                    throw new AssertionError("read twice: " + record);
                }
            }
        }
        return read;
    }
}
