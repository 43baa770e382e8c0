package barge.spark;

import java.util.concurrent.ExecutorService;
import org.apache.spark.SparkConf;
import org.apache.spark.shuffle.sort.io.LocalDiskShuffleDriverComponents;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.LoggerFactory;

/**
 * Drops the tables of each shuffle that ends, and of the application. The class that it extends
 * tells the executors to forget a shuffle.
 */
final class Driver extends LocalDiskShuffleDriverComponents {
    private final Names names;
    private final Daemons daemons;
    private final ExecutorService cleaner = ThreadUtils.newDaemonSingleThreadExecutor("barge-drop");

    /** With bad settings or no daemon the application fails here, once, and not in each task. */
    Driver(SparkConf conf) {
        daemons = new Daemons(Settings.of(conf), "driver");
        names = Names.of(conf);
        try {
            daemons.call(0, client -> client);
        } catch (BargeException failure) {
            throw new IllegalStateException(failure.getMessage());
        }
    }

    /** This is what spares an executor's maps when it dies, and lets an idle one be removed. */
    @Override
    public boolean supportsReliableStorage() {
        return true;
    }

    @Override
    public void removeShuffle(int shuffle, boolean blocking) {
        String prefix = names.shuffle(shuffle);
        if (blocking)
            drop(prefix);
        else
            cleaner.execute(() -> drop(prefix));
        super.removeShuffle(shuffle, blocking);
    }

    @Override
    public void cleanupApplication() {
        cleaner.shutdownNow();
        drop(names.application());
        daemons.close();
    }

    private void drop(String prefix) {
        try {
            daemons.call(client -> {
                client.drop(prefix, true);
                return client;
            });
        } catch (BargeException failure) {
            if (failure.status != BargeException.INTERRUPTED)
                LoggerFactory.getLogger(Driver.class)
                    .warn("Tables in {} may stay until spark.barge.ttl: {}", prefix,
                          failure.getMessage());
        }
    }
}
