/** The rules of docs/counting.md for one experiment, in whatever order a person's facts come. */
final class Rules {
  static final long DAY_MS = 86_400_000;
  static final long SKEW_MS = 5000;
  static final long KEPT_MS = 44 * DAY_MS;
  static final long LINK_KEPT_MS = 400 * DAY_MS;
  private static final long REMEMBER_MS = 30 * DAY_MS;
  private static final long WINDOW_MS = Long.getLong("window.ms");
  private static final long SIGNUP_WINDOW_MS = Long.getLong("signup.window.ms");

  /** For each cell: trials, those that converted, their cents, and those that signed up. */
  static final int COLUMNS = 4;

  interface People {
    long[] get(long id);

    void put(long id, long[] facts);
  }

  private final People people;
  private final long[] counts;

  Rules(People people, long[] counts) {
    this.people = people;
    this.counts = counts;
  }

  static long[] noCounts() {
    return new long[Parser.CELLS * COLUMNS];
  }

  /** Counts the event; or returns what must go to its user, who may be on another partition. */
  Event accept(Event event) {
    long[] known = people.get(event.owner);
    if (isLink(known)) {
      if (event.user == 0) return passOn(known[1], Facts.cell(known[0]), event.facts);
      if (event.user == known[1] && event.time - Facts.time(known[0]) > DAY_MS) link(event);
      return passOn(event.user, event.userPartition, event.facts);
    }
    long[] all = known;
    for (int i = 0; i < event.facts.length; i += Facts.width(event.facts[i])) {
      all = Facts.with(all, event.facts, i);
    }
    if (event.user != 0) {
      tally(known, -1);
      link(event);
      return passOn(event.user, event.userPartition, all);
    }
    if (all != known) {
      tally(known, -1);
      tally(all, 1);
      people.put(event.owner, all);
    }
    return null;
  }

  static boolean isForgotten(long[] facts, long now) {
    long last = 0;
    for (int i = 0; i < facts.length; i += Facts.width(facts[i])) last = Facts.time(facts[i]);
    return now - last > (isLink(facts) ? LINK_KEPT_MS : KEPT_MS);
  }

  private static boolean isLink(long[] facts) {
    return facts.length > 0 && Facts.kind(facts[0]) == Facts.LINK;
  }

  private void link(Event event) {
    long head = Facts.head(event.time, Facts.LINK, event.userPartition);
    people.put(event.owner, new long[] {head, event.user, 0});
  }

  private static Event passOn(long user, int partition, long[] facts) {
    if (facts.length == 0) return null;
    Event event = new Event();
    event.owner = user;
    event.userPartition = partition;
    event.facts = facts;
    return event;
  }

  /** Goals are filed SKEW_MS after their time, so each follows the last impression it may join. */
  private void tally(long[] facts, int sign) {
    int cell = -1;
    long shown = 0;
    long cents = 0;
    boolean converted = false;
    boolean signedUp = false;
    for (int i = 0; i < facts.length; i += Facts.width(facts[i])) {
      long time = Facts.time(facts[i]);
      int kind = Facts.kind(facts[i]);
      if (kind == Facts.IMPRESSION) {
        if (time - shown > REMEMBER_MS) {
          add(cell, sign, converted, cents, signedUp);
          cell = Facts.cell(facts[i]);
          cents = 0;
          converted = signedUp = false;
        }
        shown = time;
        continue;
      }
      long delay = time - SKEW_MS - shown;
      if (kind == Facts.ORDER && delay <= WINDOW_MS) {
        converted = true;
        cents += facts[i + 1];
      } else if (kind == Facts.REFUND && delay <= REMEMBER_MS) {
        cents -= Math.abs(facts[i + 1]);
      } else if (kind == Facts.SIGNUP && delay <= SIGNUP_WINDOW_MS) {
        signedUp = true;
      }
    }
    add(cell, sign, converted, cents, signedUp);
  }

  private void add(int cell, int sign, boolean converted, long cents, boolean signedUp) {
    if (cell < 0) return;
    int row = cell * COLUMNS;
    counts[row] += sign;
    if (converted) counts[row + 1] += sign;
    if (cents > 0) counts[row + 2] += sign * cents;
    if (signedUp) counts[row + 3] += sign;
  }
}
