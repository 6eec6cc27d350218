/** One partition's counts, stored at each commit. Their changelog is the program's output. */
final class Counts extends CommitStore {
  final long[] cells = Rules.noCounts();

  Counts() {
    super("counts");
  }

  @Override
  void restore(long partition, long[] stored) {
    System.arraycopy(stored, 0, cells, 0, cells.length);
  }

  @Override
  public void flushCache() {
    log(partition(), Facts.toBytes(cells));
  }
}
