import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.CompressionType;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;

/** Arguments: brokers, topic, group, state folder, window ms, memory ms, store, keyed. */
public final class Peer {
  public static void main(String[] args) throws InterruptedException {
    long windowMs = Long.parseLong(args[4]);
    long memoryMs = Long.parseLong(args[5]);
    boolean keyed = Boolean.parseBoolean(args[7]);
    Duration size = Duration.ofMillis(memoryMs);
    // After a repartition, stream time runs ahead of the slowest source partition.
    Duration retention = size.multipliedBy(keyed ? 2 : 4);
    var units = args[6].equals("rocksdb")
        ? Stores.persistentWindowStore("units", retention, size, false)
        : Stores.inMemoryWindowStore("units", retention, size, false);

    StreamsBuilder builder = new StreamsBuilder();
    builder.addStateStore(Stores.windowStoreBuilder(units, Serdes.ByteArray(), Serdes.ByteArray()));
    builder.addStateStore(Stores.keyValueStoreBuilder(
        Stores.inMemoryKeyValueStore("counts"), Serdes.String(), Serdes.Long()).withCachingEnabled());
    var events = builder.stream(args[1], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()));
    if (!keyed) {
      events = events.selectKey((key, value) -> new Event(value).unit.getBytes(UTF_8)).repartition();
    }
    events.process(() -> new Join(windowMs, memoryMs), "units", "counts")
        .to(args[2] + "-counts", Produced.with(Serdes.String(), Serdes.String()));

    Properties settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", args[2]);
    settings.put("state.dir", args[3]);
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("num.stream.threads", Runtime.getRuntime().availableProcessors());
    settings.put("commit.interval.ms", 1000);
    settings.put("rocksdb.config.setter", Tuning.class);
    settings.put("consumer.max.poll.records", 10_000);
    settings.put("buffered.records.per.partition", 20_000);
    settings.put("producer.batch.size", 512 << 10);
    settings.put("producer.linger.ms", 100);
    new KafkaStreams(builder.build(), settings).start();
    while (true) {
      System.out.println("read " + Join.READ.sum());
      Thread.sleep(20);
    }
  }

  /** Most look-ups miss, so Bloom filters cover the memtables as well as the files. */
  public static final class Tuning implements RocksDBConfigSetter {
    private static Cache cache;

    @Override
    public void setConfig(String store, Options options, Map<String, Object> settings) {
      synchronized (Tuning.class) {
        if (cache == null) cache = new LRUCache(512 << 20);
      }
      var table = (BlockBasedTableConfig) options.tableFormatConfig();
      options.setTableFormatConfig(table.setBlockCache(cache));
      options.setWriteBufferSize(64 << 20);
      options.setMemtablePrefixBloomSizeRatio(0.02);
      options.setMemtableWholeKeyFiltering(true);
      options.setCompressionType(CompressionType.NO_COMPRESSION);
    }

    @Override
    public void close(String store, Options options) {}
  }
}
