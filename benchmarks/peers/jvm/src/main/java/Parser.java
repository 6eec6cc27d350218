import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.util.Arrays;
import org.apache.kafka.common.utils.Utils;

/** Reads a native or Segment event in one pass of Jackson's streaming parser, making no strings. */
final class Parser {
  private static final JsonFactory JSON = new JsonFactory();
  private static final int PARTITIONS = Integer.getInteger("partitions");
  private static final char[][] EXPERIMENTS = names("e0");
  private static final char[][] ARMS = names("a0", "a1", "a2");
  private static final char[][] DEVICES = names("mobile", "desktop", "tablet");
  private static final char[][] COUNTRIES = names("US", "DE", "BR", "IN");
  // Both in the order of the kinds in Facts.
  private static final char[][] TYPES = names("impression", "conversion");
  private static final char[][] EVENTS =
      names("Experiment Viewed", "Order Completed", "Order Refunded", "Signed Up");

  /** Each attribute has one more value, for "other". */
  static final int CELLS = ARMS.length * (DEVICES.length + 1) * (COUNTRIES.length + 1);

  private char[] userText = new char[64];
  private int userLength;
  private int kind;
  private int experiment;
  private int arm;
  private int deviceType;
  private int country;
  private long user;
  private long device;
  private long time;
  private long cents;
  private long eventId;

  Event parse(byte[] json) {
    kind = Facts.LINK;
    experiment = 0;
    arm = ARMS.length;
    deviceType = DEVICES.length;
    country = COUNTRIES.length;
    user = device = time = cents = eventId = 0;
    try (JsonParser parser = JSON.createParser(json)) {
      parser.nextToken();
      readTop(parser);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    Event event = new Event();
    event.time = time;
    event.fromDevice = device != 0;
    event.owner = event.fromDevice ? device : user;
    if (event.fromDevice && user != 0) {
      byte[] key = new String(userText, 0, userLength).getBytes(UTF_8);
      event.user = user;
      event.userPartition = Utils.toPositive(Utils.murmur2(key)) % PARTITIONS;
    }
    if (kind == Facts.LINK || experiment == EXPERIMENTS.length || event.owner == 0) return event;
    if (kind != Facts.IMPRESSION) {
      event.facts = new long[] {Facts.head(time + Rules.SKEW_MS, kind, 0), cents, eventId};
    } else if (arm < ARMS.length) {
      int cell = (arm * (DEVICES.length + 1) + deviceType) * (COUNTRIES.length + 1) + country;
      event.facts = new long[] {Facts.head(time, kind, cell)};
    }
    return event;
  }

  private void readTop(JsonParser parser) throws IOException {
    for (String field; (field = parser.nextFieldName()) != null; ) {
      if (parser.nextToken() == JsonToken.VALUE_NULL) continue;
      switch (field) {
        case "type" -> {
          int type = find(parser, TYPES);
          if (type < TYPES.length) kind = type;
        }
        case "event" -> kind = find(parser, EVENTS);
        case "experiment" -> experiment = find(parser, EXPERIMENTS);
        case "arm" -> arm = find(parser, ARMS);
        case "unit_id" -> user = hash(parser);
        case "userId" -> readUser(parser);
        case "anonymousId" -> device = hash(parser);
        case "messageId" -> eventId = hash(parser);
        case "timestamp" -> time = millis(parser);
        case "properties" -> readProperties(parser);
        case "context" -> readContext(parser);
        default -> parser.skipChildren();
      }
    }
  }

  private void readUser(JsonParser parser) throws IOException {
    user = hash(parser);
    userLength = parser.getTextLength();
    if (userLength > userText.length) userText = new char[userLength];
    System.arraycopy(parser.getTextCharacters(), parser.getTextOffset(), userText, 0, userLength);
  }

  private void readProperties(JsonParser parser) throws IOException {
    for (String field; (field = parser.nextFieldName()) != null; ) {
      parser.nextToken();
      switch (field) {
        case "experiment_id" -> experiment = find(parser, EXPERIMENTS);
        case "variation_id" -> arm = find(parser, ARMS);
        case "revenue" -> cents = Math.round(parser.getDoubleValue() * 100);
        default -> parser.skipChildren();
      }
    }
  }

  private void readContext(JsonParser parser) throws IOException {
    for (String field; (field = parser.nextFieldName()) != null; ) {
      parser.nextToken();
      switch (field) {
        case "device" -> deviceType = findIn(parser, "type", DEVICES);
        case "location" -> country = findIn(parser, "country", COUNTRIES);
        default -> parser.skipChildren();
      }
    }
  }

  private static int findIn(JsonParser parser, String wanted, char[][] names) throws IOException {
    int found = names.length;
    for (String field; (field = parser.nextFieldName()) != null; ) {
      parser.nextToken();
      if (field.equals(wanted)) found = find(parser, names);
      else parser.skipChildren();
    }
    return found;
  }

  /** The place of the text among the names, or their number if it is none of them. */
  private static int find(JsonParser parser, char[][] names) throws IOException {
    char[] text = parser.getTextCharacters();
    int from = parser.getTextOffset();
    int to = from + parser.getTextLength();
    int i = 0;
    while (i < names.length && !Arrays.equals(text, from, to, names[i], 0, names[i].length)) i++;
    return i;
  }

  /** FNV-1a, mixed so that its low bits can index a table. It is never 0, which means no id. */
  private static long hash(JsonParser parser) throws IOException {
    char[] text = parser.getTextCharacters();
    long hash = 0xcbf29ce484222325L;
    for (int i = parser.getTextOffset(), end = i + parser.getTextLength(); i < end; i++) {
      hash = (hash ^ text[i]) * 0x100000001b3L;
    }
    hash = (hash ^ hash >>> 32) * 0x9e3779b97f4a7c15L;
    return hash == 0 ? 1 : hash ^ hash >>> 32;
  }

  /** Segment's own spelling is read by hand, as java.time would take longer than all the rest. */
  private static long millis(JsonParser parser) throws IOException {
    if (parser.currentToken().isNumeric()) return parser.getLongValue();
    char[] text = parser.getTextCharacters();
    int at = parser.getTextOffset();
    if (parser.getTextLength() != 24 || text[at + 23] != 'Z') {
      return OffsetDateTime.parse(parser.getText()).toInstant().toEpochMilli();
    }
    var date = LocalDate.of(digits(text, at, 4), digits(text, at + 5, 2), digits(text, at + 8, 2));
    long hours = date.toEpochDay() * 24 + digits(text, at + 11, 2);
    long seconds = (hours * 60 + digits(text, at + 14, 2)) * 60 + digits(text, at + 17, 2);
    return seconds * 1000 + digits(text, at + 20, 3);
  }

  private static int digits(char[] text, int from, int count) {
    int number = 0;
    for (int i = from; i < from + count; i++) number = number * 10 + text[i] - '0';
    return number;
  }

  private static char[][] names(String... names) {
    return Arrays.stream(names).map(String::toCharArray).toArray(char[][]::new);
  }
}
