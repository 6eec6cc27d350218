import java.util.concurrent.atomic.LongAdder;

/** Tells the benchmark how many of the workload's records have been read. */
final class Progress {
  static final LongAdder READ = new LongAdder();

  static void printForever() throws InterruptedException {
    while (true) {
      System.out.println("read " + READ.sum());
      Thread.sleep(20);
    }
  }
}
