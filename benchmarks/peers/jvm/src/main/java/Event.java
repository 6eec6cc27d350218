/** Facts about one id. The public fields let Flink serialize it without Kryo. */
public final class Event {
  /** The hash of the device's id, or of the user's if there is no device. */
  public long owner;

  public boolean fromDevice;
  public long time;

  /** The user whom the event links its device to, or 0. */
  public long user;

  /** Where the producer puts the user's records. */
  public int userPartition;

  public long[] facts = Facts.NONE;
}
