import java.nio.ByteBuffer;

/**
 * What is remembered of an id, as longs in time order.
 *
 * <p>An impression is one long: its time, kind and cell (arm and segment). Any other fact has two
 * more: an amount and an event id. A link has the user's partition for a cell, and the user for an
 * amount.
 */
final class Facts {
  static final long[] NONE = {};
  static final int IMPRESSION = 0;
  static final int ORDER = 1;
  static final int REFUND = 2;
  static final int SIGNUP = 3;
  static final int LINK = 4;

  static long head(long time, int kind, int cell) {
    return time << 20 | kind << 17 | cell;
  }

  static long time(long head) {
    return head >>> 20;
  }

  static int kind(long head) {
    return (int) (head >>> 17 & 7);
  }

  static int cell(long head) {
    return (int) (head & (1 << 17) - 1);
  }

  static int width(long head) {
    return kind(head) == IMPRESSION ? 1 : 3;
  }

  /** `known` with the fact at `at` of `news`; or `known` itself, if that fact is a resend. */
  static long[] with(long[] known, long[] news, int at) {
    long head = news[at];
    int width = width(head);
    int place = 0;
    for (int i = 0; i < known.length; i += width(known[i])) {
      if (kind(known[i]) == kind(head) && isResend(known, i, news, at)) return known;
      if (known[i] <= head) place = i + width(known[i]);
    }
    long[] all = new long[known.length + width];
    System.arraycopy(known, 0, all, 0, place);
    System.arraycopy(news, at, all, place, width);
    System.arraycopy(known, place, all, place + width, known.length - place);
    return all;
  }

  private static boolean isResend(long[] known, int i, long[] news, int at) {
    if (kind(news[at]) == IMPRESSION) return known[i] == news[at];
    if (known[i + 2] != news[at + 2]) return false;
    return news[at + 2] != 0 || known[i] == news[at] && known[i + 1] == news[at + 1];
  }

  static byte[] toBytes(long... longs) {
    ByteBuffer bytes = ByteBuffer.allocate(8 * longs.length);
    for (long each : longs) bytes.putLong(each);
    return bytes.array();
  }

  static long[] toLongs(byte[] bytes) {
    ByteBuffer buffer = ByteBuffer.wrap(bytes);
    long[] longs = new long[bytes.length / 8];
    for (int i = 0; i < longs.length; i++) longs[i] = buffer.getLong();
    return longs;
  }
}
