import java.util.Map;
import java.util.function.Supplier;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.processor.StateStoreContext;
import org.apache.kafka.streams.processor.internals.InternalProcessorContext;
import org.apache.kafka.streams.query.Position;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.internals.CacheFlushListener;
import org.apache.kafka.streams.state.internals.CachedStateStore;

/**
 * A store in memory that writes its changelog just before each commit, inside the transaction.
 * Streams has no public hook there, so this poses as a cache: those are flushed at that moment.
 */
abstract class CommitStore implements StateStore, CachedStateStore<byte[], byte[]> {
  private final String name;
  private InternalProcessorContext<?, ?> context;

  CommitStore(String name) {
    this.name = name;
  }

  /** `value` is null for a key that was deleted. */
  abstract void restore(long key, long[] value);

  final void log(long key, byte[] value) {
    Bytes bytes = Bytes.wrap(Facts.toBytes(key));
    context.logChange(name, bytes, value, System.currentTimeMillis(), Position.emptyPosition());
  }

  final int partition() {
    return context.taskId().partition();
  }

  @Override
  public void init(StateStoreContext context, StateStore root) {
    this.context = (InternalProcessorContext<?, ?>) context;
    context.register(root, (key, value) ->
        restore(Facts.toLongs(key)[0], value == null ? null : Facts.toLongs(value)));
  }

  @Override public String name() { return name; }
  @Override public boolean persistent() { return false; }
  @Override public boolean isOpen() { return context != null; }
  @Override public void flush() {}
  @Override public void close() { context = null; }
  @Override public void clearCache() {}

  @Override
  public boolean setFlushListener(CacheFlushListener<byte[], byte[]> listener, boolean sendOld) {
    return false;
  }

  record Builder(String name, Supplier<CommitStore> store) implements StoreBuilder<CommitStore> {
    @Override public CommitStore build() { return store.get(); }
    @Override public boolean loggingEnabled() { return true; }
    @Override public Map<String, String> logConfig() { return Map.of(); }
    @Override public Builder withCachingEnabled() { return this; }
    @Override public Builder withCachingDisabled() { return this; }
    @Override public Builder withLoggingEnabled(Map<String, String> config) { return this; }
    @Override public Builder withLoggingDisabled() { throw new UnsupportedOperationException(); }
  }
}
