import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java clients, with the command line that harness/apps.py describes. The variant is the group protocol. */
public final class Client {
    private final String protocol;
    private final String bootstrap;
    private final String topic;

    private Client(String protocol, String bootstrap, String topic) {
        this.protocol = protocol;
        this.bootstrap = bootstrap;
        this.topic = topic;
    }

    public static void main(String[] arguments) throws ExecutionException, InterruptedException, IOException {
        var client = new Client(arguments[0], arguments[1], arguments[3]);
        switch (arguments[2]) {
            case "produce" -> client.produce();
            case "commit", "abort" -> client.transact(arguments[2].equals("commit"));
            case "consume" -> client.consume(arguments[4], Integer.parseInt(arguments[5]));
            case "copy" -> client.copy(arguments[4], Integer.parseInt(arguments[5]), arguments[6]);
            default -> throw new IllegalArgumentException("no such command: " + arguments[2]);
        }
    }

    private void produce() throws ExecutionException, InterruptedException, IOException {
        try (var producer = producer(Map.of())) {
            sendInput(producer);
        }
    }

    private void transact(boolean commit) throws ExecutionException, InterruptedException, IOException {
        try (var producer = producer(Map.of("transactional.id", topic))) {
            producer.initTransactions();
            producer.beginTransaction();
            sendInput(producer);
            if (commit) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
        }
    }

    private void consume(String group, int count) {
        try (var consumer = consumer(group, Map.of())) {
            read(consumer, count, records -> records.forEach(r -> System.out.println(r.key() + ":" + r.value())));
            consumer.commitSync();
        }
    }

    private void copy(String group, int count, String target) {
        try (var consumer = consumer(group, Map.of("enable.auto.commit", false));
                var producer = producer(Map.of("transactional.id", target))) {
            producer.initTransactions();
            read(consumer, count, records -> {
                producer.beginTransaction();
                records.forEach(record -> producer.send(new ProducerRecord<>(target, record.key(), record.value())));
                producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                producer.commitTransaction();
            });
        }
    }

    /** Sends each line as soon as it arrives, so that a test can keep one producer alive. */
    private void sendInput(KafkaProducer<String, String> producer)
            throws ExecutionException, InterruptedException, IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        List<Future<RecordMetadata>> answers = new ArrayList<>();
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] fields = line.split(":", 2);
            answers.add(producer.send(new ProducerRecord<>(topic, fields[0], fields[1])));
        }
        for (var answer : answers) {
            answer.get();
        }
    }

    private void read(
            KafkaConsumer<String, String> consumer, int count, Consumer<ConsumerRecords<String, String>> use) {
        consumer.subscribe(List.of(topic));
        int read = 0;
        while (read < count) {
            var records = consumer.poll(Duration.ofSeconds(1));
            if (!records.isEmpty()) {
                use.accept(records);
                read += records.count();
            }
        }
    }

    private KafkaProducer<String, String> producer(Map<String, Object> more) {
        Map<String, Object> settings = new HashMap<>(more);
        settings.put("bootstrap.servers", bootstrap);
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    private KafkaConsumer<String, String> consumer(String group, Map<String, Object> more) {
        Map<String, Object> settings = new HashMap<>(more);
        settings.putAll(Map.of("bootstrap.servers", bootstrap, "group.protocol", protocol, "group.id", group));
        settings.putAll(Map.of("auto.offset.reset", "earliest", "isolation.level", "read_committed"));
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }
}
