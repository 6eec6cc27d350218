import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.TreeMap;

/**
 * People in a primitive hash table, which points into an array of entries: id, length, facts.
 *
 * <p>Entries are only appended. A commit logs the new ones that are still current, in numbered
 * chunks. Compacting starts the numbers again, so Kafka can drop the chunks that they replace.
 */
final class CustomPeople extends CommitStore implements Remembered {
  private static final int CHUNK_BYTES = 256 << 10;

  private final TreeMap<Long, long[]> restored = new TreeMap<>();
  private long[] slots = new long[1 << 16]; // pairs of an id and its entry's place
  private long[] entries = new long[1 << 16]; // a replaced entry has its length negated
  private int people;
  private int end;
  private int replaced;
  private int loggedEnd;
  private long nextChunk;
  private long chunksInLog;

  CustomPeople() {
    super("people");
  }

  @Override
  public long[] get(long id) {
    int slot = slotOf(id);
    if (slots[slot] == 0) return Facts.NONE;
    return factsAt(entries, (int) slots[slot + 1]);
  }

  @Override
  public void put(long id, long[] facts) {
    int slot = slotOf(id);
    if (slots[slot] == 0) {
      people++;
    } else {
      int old = (int) slots[slot + 1];
      replaced += 2 + entries[old + 1];
      entries[old + 1] *= -1;
    }
    slots[slot] = id;
    slots[slot + 1] = end;
    int newEnd = end + 2 + facts.length;
    if (newEnd > entries.length) entries = Arrays.copyOf(entries, 2 * newEnd);
    entries[end] = id;
    entries[end + 1] = facts.length;
    System.arraycopy(facts, 0, entries, end + 2, facts.length);
    end = newEnd;
    if (people > slots.length / 3) grow();
  }

  @Override
  public void forget(long now) {
    long[] old = entries;
    int oldEnd = end;
    entries = new long[old.length];
    Arrays.fill(slots, 0);
    people = end = replaced = loggedEnd = 0;
    nextChunk = 0;
    for (int at = 0; at < oldEnd; at = after(old, at)) {
      if (old[at + 1] < 0) continue;
      long[] facts = factsAt(old, at);
      if (!Rules.isForgotten(facts, now)) put(old[at], facts);
    }
  }

  @Override
  public void flushCache() {
    if (replaced > 1 << 24 && replaced > end / 2) forget(0); // at time 0, this only compacts
    ByteBuffer chunk = ByteBuffer.allocate(CHUNK_BYTES);
    for (int at = loggedEnd; at < end; at = after(entries, at)) {
      if (entries[at + 1] < 0) continue;
      int next = after(entries, at);
      if (chunk.remaining() < 8 * (next - at)) logChunk(chunk);
      for (int i = at; i < next; i++) chunk.putLong(entries[i]);
    }
    if (chunk.position() > 0) logChunk(chunk);
    for (long stale = nextChunk; stale < chunksInLog; stale++) log(stale, null);
    chunksInLog = nextChunk;
    loggedEnd = end;
  }

  @Override
  void restore(long number, long[] chunk) {
    if (chunk == null) restored.remove(number);
    else restored.put(number, chunk);
  }

  /** To be called once the changelog has been read: only then is it known which chunks hold. */
  CustomPeople loaded() {
    while (!restored.isEmpty()) {
      chunksInLog = nextChunk = restored.firstKey() + 1;
      long[] chunk = restored.pollFirstEntry().getValue();
      for (int at = 0; at < chunk.length; at = after(chunk, at)) put(chunk[at], factsAt(chunk, at));
      loggedEnd = end;
    }
    return this;
  }

  private void logChunk(ByteBuffer chunk) {
    log(nextChunk++, Arrays.copyOf(chunk.array(), chunk.position()));
    chunk.clear();
  }

  private int slotOf(long id) {
    int mask = slots.length - 2;
    int slot = (int) id & mask;
    while (slots[slot] != 0 && slots[slot] != id) slot = slot + 2 & mask;
    return slot;
  }

  private void grow() {
    long[] old = slots;
    slots = new long[2 * old.length];
    for (int i = 0; i < old.length; i += 2) {
      if (old[i] == 0) continue;
      int slot = slotOf(old[i]);
      slots[slot] = old[i];
      slots[slot + 1] = old[i + 1];
    }
  }

  private static long[] factsAt(long[] entries, int at) {
    return Arrays.copyOfRange(entries, at + 2, after(entries, at));
  }

  private static int after(long[] entries, int at) {
    return at + 2 + (int) Math.abs(entries[at + 1]);
  }
}
