import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that copies the lines of `file` to `topic`. Only its stored offsets tell it where it was. */
public final class LineSource extends SourceConnector {
    private Map<String, String> settings;

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public void start(Map<String, String> settings) {
        this.settings = settings;
    }

    @Override
    public void stop() {}

    @Override
    public Class<? extends Task> taskClass() {
        return Reader.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int most) {
        return List.of(settings);
    }

    public static final class Reader extends SourceTask {
        private Map<String, String> place;
        private String topic;
        private int done;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> settings) {
            place = Map.of("file", settings.get("file"));
            topic = settings.get("topic");
            Map<String, Object> stored = context.offsetStorageReader().offset(place);
            done = stored == null ? 0 : ((Number) stored.get("lines")).intValue();
        }

        @Override
        public void stop() {}

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(100);
            try {
                List<String> lines = Files.readAllLines(Path.of(place.get("file")));
                List<SourceRecord> records = new ArrayList<>();
                for (String line : lines.subList(done, lines.size())) {
                    done++;
                    records.add(new SourceRecord(place, Map.of("lines", done), topic, Schema.STRING_SCHEMA, line));
                }
                return records;
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }
}
