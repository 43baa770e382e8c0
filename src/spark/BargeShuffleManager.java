package barge.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.BaseShuffleHandle;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import org.apache.spark.shuffle.sort.SortShuffleManager;

/** For `spark.shuffle.manager`: Spark's sort shuffle, with the maps' output in Barge's daemons. */
public final class BargeShuffleManager extends SortShuffleManager {
    private Executor executor;

    /** On the driver, this runs before any executor can read the settings. Driver runs after. */
    public BargeShuffleManager(SparkConf conf, boolean isDriver) {
        super(conf);
        Settings.requireStorage(conf);
        if (isDriver)
            Names.drawToken(conf);
    }

    @Override
    public <K, V> ShuffleWriter<K, V> getWriter(ShuffleHandle handle, long map, TaskContext task,
                                                ShuffleWriteMetricsReporter metrics) {
        var dependency = ((BaseShuffleHandle<?, ?, ?>) handle).dependency();
        String name = executor().names.map(handle.shuffleId(), map);
        var output = new MapOutput(executor(), name, dependency.partitioner().numPartitions());
        return new Writer<>(super.getWriter(handle, map, task, metrics), output, task);
    }

    @Override
    public <K, C> ShuffleReader<K, C> getReader(ShuffleHandle handle, int firstMap, int endMap,
                                                int first, int end, TaskContext task,
                                                ShuffleReadMetricsReporter metrics) {
        @SuppressWarnings("unchecked")
        var dependency = ((BaseShuffleHandle<K, Object, C>) handle).dependency();
        var plan = new Plan(executor(), handle.shuffleId(), firstMap, endMap, first, end);
        return new Reader<>(plan, dependency, task, metrics);
    }

    /** The driver drops the tables, since their executors may be gone. */
    @Override
    public boolean unregisterShuffle(int shuffle) {
        synchronized (this) {
            if (executor != null)
                executor.indexes.remove(shuffle);
        }
        return super.unregisterShuffle(shuffle);
    }

    @Override
    public synchronized void stop() {
        if (executor != null)
            executor.close();
        super.stop();
    }

    /** Made by the first task, because the application has no id when Spark makes this. */
    private synchronized Executor executor() {
        if (executor == null)
            executor = new Executor(SparkEnv.get());
        return executor;
    }
}
