import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.WindowStore;

/**
 * Deduplicates, joins in either order, and counts.
 *
 * <p>Units are kept in a window store under the start of their generation. That gives point
 * look-ups, which Bloom filters serve, and expiry by dropping segments, with no scan or tombstone.
 */
final class Join implements Processor<byte[], byte[], String, String> {
  static final LongAdder READ = new LongAdder();
  private static final long NONE = -1;
  private static final long SKEW_MS = 5000;

  private final long windowMs;
  private final long memoryMs;
  private WindowStore<byte[], byte[]> units;
  private KeyValueStore<String, Long> counts;
  private long newest;

  Join(long windowMs, long memoryMs) {
    this.windowMs = windowMs;
    this.memoryMs = memoryMs;
  }

  @Override
  public void init(ProcessorContext<String, String> context) {
    units = context.getStateStore("units");
    counts = context.getStateStore("counts");
    context.schedule(Duration.ofSeconds(1), PunctuationType.WALL_CLOCK_TIME, now -> {
      try (var all = counts.all()) {
        all.forEachRemaining(count -> context.forward(
            new Record<>(count.key + " " + context.taskId(), count.value.toString(), now)));
      }
    });
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    READ.increment();
    Event event = new Event(record.value());
    byte[] key = (event.experiment + ":" + event.unit).getBytes(UTF_8);
    long generation = event.time - event.time % memoryMs;
    byte[] stored = units.fetch(key, generation);
    if (stored == null) stored = units.fetch(key, generation - memoryMs);
    // A repartition lets a conversion overtake its impression, into the next generation.
    if (stored == null && newest > generation) stored = units.fetch(key, generation + memoryMs);
    newest = Math.max(newest, generation);

    long shown = NONE;
    long converted = NONE;
    String arm = "";
    if (stored != null) {
      ByteBuffer state = ByteBuffer.wrap(stored);
      shown = state.getLong();
      converted = state.getLong();
      arm = new String(stored, 16, stored.length - 16, UTF_8);
    }
    if (event.conversion) {
      if (converted != NONE) return;
      converted = event.time;
    } else {
      if (shown != NONE) return;
      shown = event.time;
      arm = event.arm;
      add(event.experiment + " " + arm + " 0");
    }
    if (shown != NONE && converted >= shown - SKEW_MS && converted <= shown + windowMs) {
      add(event.experiment + " " + arm + " 1");
    }
    byte[] name = arm.getBytes(UTF_8);
    ByteBuffer state = ByteBuffer.allocate(16 + name.length).putLong(shown).putLong(converted);
    units.put(key, state.put(name).array(), generation);
  }

  private void add(String name) {
    Long count = counts.get(name);
    counts.put(name, count == null ? 1 : count + 1);
  }
}
