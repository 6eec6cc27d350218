import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Optional;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.processor.StreamPartitioner;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Kafka Streams, exactly once. Arguments: brokers, topic, group, state folder, "stock" or "custom".
 *
 * <p>The input is not repartitioned. Only the facts of a linked device move, already parsed, through
 * a second topic that leads to the task which reads the user's own records.
 */
public final class StreamsPeer implements Processor<byte[], byte[], byte[], byte[]> {
  private static final Duration SWEEP = Duration.ofDays(7);

  private final Parser parser = new Parser();
  private final String input;
  private ProcessorContext<byte[], byte[]> context;
  private Rules rules;

  private StreamsPeer(String input) {
    this.input = input;
  }

  @Override
  @SuppressWarnings("unchecked")
  public void init(ProcessorContext<byte[], byte[]> context) {
    this.context = context;
    StateStore store = context.getStateStore("people");
    Remembered people = store instanceof CustomPeople custom
        ? custom.loaded()
        : new StockPeople((KeyValueStore<byte[], byte[]>) store);
    rules = new Rules(people, context.<Counts>getStateStore("counts").cells);
    context.schedule(SWEEP, PunctuationType.STREAM_TIME, people::forget);
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    Event event;
    if (context.recordMetadata().get().topic().equals(input)) {
      Progress.READ.increment();
      event = parser.parse(record.value());
    } else {
      event = new Event();
      event.owner = ByteBuffer.wrap(record.key()).getLong();
      event.facts = Facts.toLongs(record.value());
    }
    Event moved = rules.accept(event);
    if (moved != null) {
      byte[] key = ByteBuffer.allocate(12).putLong(moved.owner).putInt(moved.userPartition).array();
      context.forward(new Record<>(key, Facts.toBytes(moved.facts), record.timestamp()));
    }
  }

  public static void main(String[] args) throws InterruptedException {
    String input = args[1];
    String moved = args[2] + "-moved";
    var people = args[4].equals("custom")
        ? new CommitStore.Builder("people", CustomPeople::new)
        : StockPeople.builder();
    StreamPartitioner<byte[], byte[]> toUser =
        (topic, key, value, count) -> Optional.of(Set.of(ByteBuffer.wrap(key).getInt(8)));
    Topology topology = new Topology().addSource("events", input, moved)
        .addProcessor("rules", () -> new StreamsPeer(input), "events")
        .addStateStore(people, "rules")
        .addStateStore(new CommitStore.Builder("counts", Counts::new), "rules")
        .addSink("moved", moved, toUser, "rules");

    Properties settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", args[2]);
    settings.put("group.instance.id", args[2]);
    settings.put("state.dir", args[3]);
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("num.stream.threads", Runtime.getRuntime().availableProcessors());
    settings.put("commit.interval.ms", 1000);
    settings.put("max.task.idle.ms", -1); // the rules need no order between the two topics
    settings.put("consumer.max.poll.records", 10_000);
    settings.put("consumer.max.partition.fetch.bytes", 4 << 20);
    settings.put("consumer.receive.buffer.bytes", -1);
    settings.put("buffered.records.per.partition", 20_000);
    settings.put("producer.batch.size", 512 << 10);
    settings.put("producer.linger.ms", 100);
    settings.put("producer.send.buffer.bytes", -1);
    KafkaStreams streams = new KafkaStreams(topology, settings);
    streams.setStateListener((now, before) -> {
      if (now == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
    });
    streams.start();
    Progress.printForever();
  }
}
