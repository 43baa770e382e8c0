package barge.spark;

import java.io.IOException;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.ShuffleWriter;
import org.slf4j.LoggerFactory;
import scala.Option;
import scala.Product2;
import scala.collection.Iterator;

/**
 * Runs one of Spark's own writers into a MapOutput. Those compute the checksums by which Spark
 * notices a retry that gave other rows.
 */
final class Writer<K, V> extends ShuffleWriter<K, V> {
    /** Spark's writer asks BargeShuffleDataIO for its storage, on the task's thread. */
    static final ThreadLocal<MapOutput> OUTPUT = new ThreadLocal<>();

    private final ShuffleWriter<K, V> sparks;
    private final MapOutput output;

    Writer(ShuffleWriter<K, V> sparks, MapOutput output, TaskContext task) {
        this.sparks = sparks;
        this.output = output;
        task.addTaskFailureListener((TaskContext failed, Throwable cause) -> discard());
    }

    @Override
    public void write(Iterator<Product2<K, V>> records) throws IOException {
        OUTPUT.set(output);
        try {
            sparks.write(records);
        } finally {
            OUTPUT.remove();
            output.releaseBuffer();
        }
    }

    @Override
    public Option<MapStatus> stop(boolean success) {
        Option<MapStatus> status = sparks.stop(success);
        if (status.isDefined())
            status.get().updateLocation(output.location(status.get().location()));
        return status;
    }

    @Override
    public long[] getPartitionLengths() {
        return sparks.getPartitionLengths();
    }

    private void discard() {
        try {
            output.discard();
        } catch (BargeException failure) {
            LoggerFactory.getLogger(Writer.class)
                .info("A failed map's tables stay until its shuffle ends: {}",
                      failure.getMessage());
        }
    }
}
