/** People in a store of Kafka Streams, which must be told when to forget. */
interface Remembered extends Rules.People {
  void forget(long now);
}
