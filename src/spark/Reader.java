package barge.spark;

import java.io.InputStream;
import java.util.NoSuchElementException;
import java.util.Objects;
import org.apache.spark.InterruptibleIterator;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.serializer.SerializerInstance;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.checksum.RowBasedChecksum;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.storage.ShuffleBlockId;
import org.apache.spark.util.TaskCompletionListener;
import org.apache.spark.util.collection.ExternalSorter;
import scala.Option;
import scala.Product2;
import scala.collection.Iterator;
import scala.jdk.javaapi.CollectionConverters;

/** Turns fetched rows into a task's records, and combines and sorts them as the shuffle asks. */
record Reader<K, V, C>(Plan plan, ShuffleDependency<K, V, C> dependency, TaskContext task,
                       ShuffleReadMetricsReporter metrics) implements ShuffleReader<K, C> {
    @Override
    public Iterator<Product2<K, C>> read() {
        task.addTaskCompletionListener(
            (TaskCompletionListener) done -> done.taskMetrics().mergeShuffleReadMetrics());
        Executor executor = plan.executor();
        boolean areSizesKnown = dependency.partitioner().numPartitions() <= executor.mostKnownSizes;
        var fetcher =
            new Fetcher(executor, plan.slices(task, metrics), areSizesKnown, task, metrics);
        var records =
            CollectionConverters.asScala(new Records(fetcher, dependency, joins(), metrics));
        Iterator<?> fetched = new InterruptibleIterator<>(task, records);
        Iterator<?> result = sorted(combined(fetched));
        return typed(result == fetched ? result : new InterruptibleIterator<>(task, result));
    }

    /** Whether a map's blocks are read as one stream, which is where Spark's own reader does so. */
    private boolean joins() {
        return plan.executor().canJoinBlocks &&
            dependency.serializer().supportsRelocationOfSerializedObjects() &&
            SortShuffleManager.canUseBatchFetch(plan.first(), plan.end(), task);
    }

    private Iterator<?> combined(Iterator<?> records) {
        if (dependency.aggregator().isEmpty())
            return records;
        var aggregator = dependency.aggregator().get();
        if (dependency.mapSideCombine())
            return aggregator.combineCombinersByKey(Reader.<Product2<K, C>>typed(records), task);
        return aggregator.combineValuesByKey(Reader.<Product2<K, V>>typed(records), task);
    }

    private Iterator<?> sorted(Iterator<?> records) {
        if (dependency.keyOrdering().isEmpty())
            return records;
        var sorter = new ExternalSorter<K, C, C>(task, Option.empty(), Option.empty(),
                                                 dependency.keyOrdering(), dependency.serializer(),
                                                 new RowBasedChecksum[0]);
        return sorter.insertAllAndUpdateMetrics(typed(records));
    }

    @SuppressWarnings("unchecked")
    private static <T> Iterator<T> typed(Iterator<?> records) {
        return (Iterator<T>) records;
    }

    private static final class Records implements java.util.Iterator<Object> {
        private final Fetcher fetcher;
        private final SerializerInstance serializer;
        private final boolean joins;
        private final ShuffleReadMetricsReporter metrics;
        private Block block;
        private Iterator<?> records;

        Records(Fetcher fetcher, ShuffleDependency<?, ?, ?> dependency, boolean joins,
                ShuffleReadMetricsReporter metrics) {
            this.fetcher = fetcher;
            this.joins = joins;
            this.metrics = metrics;
            serializer = dependency.serializer().newInstance();
        }

        @Override
        public boolean hasNext() {
            while (records == null || !records.hasNext()) {
                // A decoder may stop at its own mark of the end, short of the block's last bytes.
                if (block != null)
                    block.skipRest();
                if (fetcher.peek() == null)
                    return false;
                block = new Block(fetcher, joins);
                InputStream bytes = SparkEnv.get().serializerManager().wrapStream(block.id, block);
                records = serializer.deserializeStream(bytes).asKeyValueIterator();
            }
            return true;
        }

        @Override
        public Object next() {
            if (!hasNext())
                throw new NoSuchElementException();
            metrics.incRecordsRead(1);
            return records.next();
        }
    }

    /** What one map has for one partition, or for all if they are joined. It may span pieces. */
    private static final class Block extends InputStream {
        final ShuffleBlockId id;
        private final Fetcher fetcher;
        private final boolean joins;
        private byte[] bytes;
        private int position;

        Block(Fetcher fetcher, boolean joins) {
            Fetcher.Row row = fetcher.next();
            id = new ShuffleBlockId(row.source().shuffle(), row.source().map(), row.partition());
            this.fetcher = fetcher;
            this.joins = joins;
            bytes = row.bytes();
        }

        @Override
        public int read() {
            return hasMore() ? bytes[position++] & 0xff : -1;
        }

        @Override
        public int read(byte[] into, int start, int size) {
            Objects.checkFromIndexSize(start, size, into.length);
            if (size > 0 && !hasMore())
                return -1;
            int count = Math.min(size, available());
            System.arraycopy(bytes, position, into, start, count);
            position += count;
            return count;
        }

        @Override
        public int available() {
            return bytes.length - position;
        }

        void skipRest() {
            while (hasMore())
                position = bytes.length;
        }

        private boolean hasMore() {
            if (position < bytes.length)
                return true;
            Fetcher.Row row = fetcher.peek();
            boolean goesOn = row != null && row.source().map() == id.mapId() &&
                             (joins || row.partition() == id.reduceId());
            bytes = goesOn ? fetcher.next().bytes() : new byte[0];
            position = 0;
            return goesOn;
        }
    }
}
