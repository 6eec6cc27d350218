import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/**
 * Embedded Flink, with state on the heap and exactly-once checkpoints to files.
 * Arguments: brokers, topic, group, checkpoint folder, and whether events have devices.
 */
public final class FlinkPeer {
  public static void main(String[] args) throws Exception {
    var settings = Configuration.fromMap(Map.of(
        "state.backend.type", "hashmap",
        "execution.checkpointing.dir", "file://" + args[3],
        // Each checkpoint writes all of the state, so one a second would leave time for little else.
        "execution.checkpointing.interval", "5 s",
        "execution.checkpointing.min-pause", "5 s",
        "pipeline.object-reuse", "true",
        "pipeline.generic-types", "false",
        "restart-strategy.type", "none",
        "rest.bind-address", "127.0.0.1",
        "jobmanager.bind-host", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1"));
    int cores = Runtime.getRuntime().availableProcessors();
    var flink = StreamExecutionEnvironment.createLocalEnvironment(cores, settings);
    var source = KafkaSource.<Event>builder()
        .setBootstrapServers(args[0])
        .setTopics(args[1])
        .setGroupId(args[2])
        .setProperty("max.poll.records", "10000")
        .setProperty("max.partition.fetch.bytes", String.valueOf(4 << 20))
        .setProperty("receive.buffer.bytes", "-1")
        .setValueOnlyDeserializer(new Reader())
        .build();
    DataStream<Event> events = flink.fromSource(source, WatermarkStrategy.noWatermarks(), "events");
    if (Boolean.parseBoolean(args[4])) {
      var moved = events.filter(event -> event.fromDevice).keyBy(event -> event.owner)
          .flatMap(new Stage("devices", Rules.LINK_KEPT_MS));
      events = events.filter(event -> !event.fromDevice).union(moved);
    }
    events.keyBy(event -> event.owner).flatMap(new Stage("users", Rules.KEPT_MS));
    flink.executeAsync().getJobExecutionResult().whenComplete((result, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    Progress.printForever();
  }

  static final class Reader extends AbstractDeserializationSchema<Event> {
    private transient Parser parser;

    @Override
    public void open(InitializationContext context) {
      parser = new Parser();
    }

    @Override
    public Event deserialize(byte[] json) {
      Progress.READ.increment();
      return parser.parse(json);
    }
  }

  /** Applies the rules, and prints its counts when the checkpoint that holds them is complete. */
  static final class Stage extends RichFlatMapFunction<Event, Event>
      implements Rules.People, CheckpointedFunction, CheckpointListener {
    private final String name;
    private final long keptMs;
    private final long[] counts = Rules.noCounts();
    private final TreeMap<Long, long[]> countsByCheckpoint = new TreeMap<>();
    private transient ListState<long[]> storedCounts;
    private transient ValueState<long[]> person;
    private transient Rules rules;

    Stage(String name, long keptMs) {
      this.name = name;
      this.keptMs = keptMs;
    }

    @Override
    public void open(OpenContext context) {
      var people = new ValueStateDescriptor<>("people", long[].class);
      // By default, each access would also look at five other entries for expired ones.
      var ttl = StateTtlConfig.newBuilder(Duration.ofMillis(keptMs)).disableCleanupInBackground();
      people.enableTimeToLive(ttl.cleanupFullSnapshot().build());
      person = getRuntimeContext().getState(people);
      rules = new Rules(this, counts);
    }

    @Override
    public void flatMap(Event event, Collector<Event> out) {
      Event moved = rules.accept(event);
      if (moved != null) out.collect(moved);
    }

    @Override
    public long[] get(long id) {
      try {
        long[] facts = person.value();
        return facts == null ? Facts.NONE : facts;
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    @Override
    public void put(long id, long[] facts) {
      try {
        person.update(facts);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }

    @Override
    public void initializeState(FunctionInitializationContext context) throws Exception {
      var descriptor = new ListStateDescriptor<>("counts", long[].class);
      storedCounts = context.getOperatorStateStore().getListState(descriptor);
      for (long[] stored : storedCounts.get()) Arrays.setAll(counts, i -> counts[i] + stored[i]);
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) throws Exception {
      long[] copy = counts.clone();
      storedCounts.update(List.of(copy));
      countsByCheckpoint.put(context.getCheckpointId(), copy);
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
      int task = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
      String cells = Arrays.toString(countsByCheckpoint.get(checkpoint));
      System.out.println("counts " + name + task + " " + cells);
      countsByCheckpoint.headMap(checkpoint, true).clear();
    }
  }
}
