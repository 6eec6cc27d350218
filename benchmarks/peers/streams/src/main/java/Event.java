import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;

/** One event, read with Jackson's streaming parser. */
final class Event {
  private static final JsonFactory JSON = new JsonFactory();

  boolean conversion;
  String experiment;
  String arm;
  String unit;
  long time;

  Event(byte[] json) {
    try (JsonParser parser = JSON.createParser(json)) {
      parser.nextToken();
      for (String field; (field = parser.nextFieldName()) != null; ) {
        parser.nextToken();
        switch (field) {
          case "type" -> conversion = parser.getText().equals("conversion");
          case "experiment" -> experiment = parser.getText();
          case "arm" -> arm = parser.getText();
          case "unit_id" -> unit = parser.getText();
          case "timestamp" -> time = parser.getLongValue();
          default -> parser.skipChildren();
        }
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
