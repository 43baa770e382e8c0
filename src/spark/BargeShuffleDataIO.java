package barge.spark;

import java.util.Map;
import java.util.Optional;
import org.apache.spark.SparkConf;
import org.apache.spark.shuffle.api.ShuffleDataIO;
import org.apache.spark.shuffle.api.ShuffleDriverComponents;
import org.apache.spark.shuffle.api.ShuffleExecutorComponents;
import org.apache.spark.shuffle.api.ShuffleMapOutputWriter;
import org.apache.spark.shuffle.api.SingleSpillShuffleMapOutputWriter;

/** For `spark.shuffle.sort.io.plugin.class`: the storage of Spark's writers, and who frees it. */
public final class BargeShuffleDataIO implements ShuffleDataIO {
    private final SparkConf conf;

    public BargeShuffleDataIO(SparkConf conf) {
        this.conf = conf;
    }

    @Override
    public ShuffleDriverComponents driver() {
        return new Driver(conf);
    }

    @Override
    public ShuffleExecutorComponents executor() {
        return new ShuffleExecutorComponents() {
            @Override
            public void initializeExecutor(String app, String executor, Map<String, String> extra) {
            }

            @Override
            public ShuffleMapOutputWriter createMapOutputWriter(int shuffle, long map, int count) {
                return Writer.OUTPUT.get();
            }

            // Without this, Spark counts the bytes of a map with one spill twice.
            @Override
            public Optional<SingleSpillShuffleMapOutputWriter> createSingleFileMapOutputWriter(
                int shuffle, long map) {
                return Optional.of(Writer.OUTPUT.get());
            }
        };
    }
}
