import java.util.ArrayList;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/** People in a stock store, under 8-byte keys. */
record StockPeople(KeyValueStore<byte[], byte[]> store) implements Remembered {
  /** The LRU map is the one stock store that is a hash table. It is too large to evict anyone. */
  static StoreBuilder<?> builder() {
    var map = Stores.lruMap("people", 1 << 22);
    return Stores.keyValueStoreBuilder(map, Serdes.ByteArray(), Serdes.ByteArray());
  }

  @Override
  public long[] get(long id) {
    byte[] stored = store.get(Facts.toBytes(id));
    return stored == null ? Facts.NONE : Facts.toLongs(stored);
  }

  @Override
  public void put(long id, long[] facts) {
    store.put(Facts.toBytes(id), Facts.toBytes(facts));
  }

  @Override
  public void forget(long now) {
    var forgotten = new ArrayList<byte[]>();
    try (var all = store.all()) {
      all.forEachRemaining(person -> {
        if (Rules.isForgotten(Facts.toLongs(person.value), now)) forgotten.add(person.key);
      });
    }
    forgotten.forEach(store::delete);
  }
}
