package barge.spark;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.FetchFailedException;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.storage.BlockManagerId;

/**
 * Gives the rows of a list of slices in order, while other threads get the next batches. Those copy
 * the rows to the heap and end their leases at once, so a slow task keeps nothing from spilling.
 */
final class Fetcher {
    /** A map that has rows for this reader, and about how many bytes. */
    record Source(BlockManagerId location, int shuffle, long map, int mapIndex, long bytes) {}

    /** Rows of one of a map's tables, the first of which belongs to `partition`. */
    record Slice(Source source, Client.Wanted rows, int partition, long bytes) {}

    /** All or part of what a map has for a partition. It is not empty. */
    record Row(Source source, int partition, byte[] bytes) {}

    private record Answer(byte[][] rows, boolean isLocal) {}

    private record Batch(List<Slice> slices, Future<Answer> answer) {}

    /** That of an index, which does not count as bytes that the task has read. */
    static final int NO_PARTITION = -1;
    static final int MOST_SLICES = 256;
    private static final int FEW_SLICES = 4;
    private static final int BATCHES_AHEAD = 5;

    private final Executor executor;
    private final TaskContext task;
    private final ShuffleReadMetricsReporter metrics;
    private final Queue<Slice> unasked;
    private final Queue<Batch> asked = new ArrayDeque<>();
    private final Queue<Row> arrived = new ArrayDeque<>();
    private int slicesPerBatch;
    private long waitedNanos;

    /** Where the slices' sizes are averages, batches begin small and follow what arrives. */
    Fetcher(Executor executor, List<Slice> slices, boolean areSizesKnown, TaskContext task,
            ShuffleReadMetricsReporter metrics) {
        slicesPerBatch = areSizesKnown ? MOST_SLICES : FEW_SLICES;
        this.executor = executor;
        this.task = task;
        this.metrics = metrics;
        unasked = new ArrayDeque<>(slices);
        askAhead();
    }

    /** A batch must fit in the daemon's memory at once, as a piece must. */
    static long batchBytes(Executor executor) {
        return Math.min(executor.maxInFlight / BATCHES_AHEAD, executor.settings.pieceSize());
    }

    /** The next row, or null at the end. */
    Row peek() {
        while (arrived.isEmpty() && !asked.isEmpty()) {
            // A batch that failed stays first, so whoever ignores the error gets it again.
            take(asked.element());
            asked.remove();
            askAhead();
        }
        return arrived.peek();
    }

    Row next() {
        peek();
        return arrived.poll();
    }

    private void askAhead() {
        while (asked.size() < BATCHES_AHEAD && !unasked.isEmpty()) {
            List<Slice> slices = new ArrayList<>(List.of(unasked.remove()));
            String node = nodeOf(slices.get(0));
            long bytes = slices.get(0).bytes;
            while (!unasked.isEmpty() && slices.size() < slicesPerBatch &&
                   nodeOf(unasked.element()).equals(node) &&
                   (bytes += unasked.element().bytes) <= batchBytes(executor))
                slices.add(unasked.remove());
            List<Client.Wanted> tables = slices.stream().map(Slice::rows).toList();
            Daemons.Action<Answer> get =
                client -> new Answer(get(client, node, tables), client.node.equals(node));
            asked.add(
                new Batch(slices, executor.fetchers.submit(() -> executor.daemons.call(get))));
        }
    }

    private static String nodeOf(Slice slice) {
        return Names.node(slice.source.location);
    }

    /**
     * A get waits for a table that is not there, so a timeout does not tell a lost table from a
     * slow one. Asking for none of the rows does. Slow tables then come one by one, which also
     * frees readers that each hold a part of a full daemon's memory.
     */
    private byte[][] get(Client client, String node, List<Client.Wanted> tables)
        throws BargeException {
        Settings settings = executor.settings;
        try {
            return client.getMany(node, tables, settings.patience() / 5);
        } catch (BargeException failure) {
            if (!failure.mayPass())
                throw failure;
        }
        try {
            var noRows = tables.stream().map(table -> new Client.Wanted(table.name(), 0, 0));
            client.getMany(node, noRows.toList(), settings.patience());
        } catch (BargeException failure) {
            if (failure.status != BargeException.NO_SPACE)
                throw failure;
        }
        List<byte[]> rows = new ArrayList<>();
        for (Client.Wanted table : tables)
            Collections.addAll(rows, client.getMany(node, List.of(table), settings.timeout()));
        return rows.toArray(new byte[0][]);
    }

    private void take(Batch batch) {
        Answer answer = await(batch);
        int next = 0;
        long bytes = 0;
        for (Slice slice : batch.slices)
            for (int row = 0; row < slice.rows.stop() - slice.rows.start(); row++, next++)
                if (answer.rows[next] != null) {
                    arrived.add(new Row(slice.source, slice.partition + row, answer.rows[next]));
                    bytes += answer.rows[next].length;
                }
        long fitting = batchBytes(executor) * batch.slices.size() / Math.max(bytes, 1);
        slicesPerBatch = (int) Math.min(fitting, Math.min(2 * slicesPerBatch + 1, MOST_SLICES));
        if (batch.slices.get(0).partition == NO_PARTITION)
            return;
        if (answer.isLocal) {
            metrics.incLocalBlocksFetched(batch.slices.size());
            metrics.incLocalBytesRead(bytes);
        } else {
            metrics.incRemoteBlocksFetched(batch.slices.size());
            metrics.incRemoteBytesRead(bytes);
        }
    }

    private Answer await(Batch batch) {
        long began = System.nanoTime();
        try {
            while (true) {
                try {
                    return batch.answer.get(100, TimeUnit.MILLISECONDS);
                } catch (TimeoutException notYet) {
                    task.killTaskIfInterrupted();
                }
            }
        } catch (InterruptedException killed) {
            throw unchecked(killed);
        } catch (ExecutionException failed) {
            throw unchecked(blame(batch.slices.get(0), failed.getCause()));
        } finally {
            waitedNanos += System.nanoTime() - began;
            metrics.incFetchWaitTime(waitedNanos / 1_000_000);
            waitedNanos %= 1_000_000;
        }
    }

    /** A FetchFailedException reruns maps. It must be made on the task's thread, which it marks. */
    private static Throwable blame(Slice slice, Throwable cause) {
        if (!(cause instanceof BargeException failure) || failure.sparesTheSource())
            return cause;
        Source source = slice.source;
        return new FetchFailedException(source.location, source.shuffle, source.map,
                                        source.mapIndex, Math.max(slice.partition, 0), cause);
    }

    /** Scala has no checked exceptions, and Spark looks at the class of what a task throws. */
    @SuppressWarnings("unchecked")
    private static <E extends Throwable> RuntimeException unchecked(Throwable failure) throws E {
        throw(E) failure;
    }
}
