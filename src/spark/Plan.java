package barge.spark;

import barge.spark.Fetcher.Slice;
import barge.spark.Fetcher.Source;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.storage.ShuffleBlockId;
import scala.jdk.javaapi.CollectionConverters;

/** Which rows of which tables hold partitions [first, end) of maps [firstMap, endMap). */
record Plan(Executor executor, int shuffle, int firstMap, int endMap, int first, int end) {
    private static final int[] ONE_PIECE = {0};

    /** A map's slices follow each other, in the order in which they were written. */
    List<Slice> slices(TaskContext task, ShuffleReadMetricsReporter metrics) {
        List<Source> sources = inTurns(sources());
        Map<Long, int[]> indexes = indexes(sources, task, metrics);
        List<Slice> slices = new ArrayList<>();
        for (Source source : sources)
            cut(source, Names.hasIndex(source.location()) ? indexes.get(source.map()) : ONE_PIECE,
                slices);
        return slices;
    }

    /** In the order of the maps. The tracker leaves out only blocks that are empty. */
    private Iterable<Source> sources() {
        Map<Integer, Source> sources = new TreeMap<>();
        var places = SparkEnv.get().mapOutputTracker().getMapSizesByExecutorId(shuffle, firstMap,
                                                                               endMap, first, end);
        while (places.hasNext()) {
            var place = places.next();
            for (var block : CollectionConverters.asJava(place._2())) {
                int index = (Integer) block._3();
                long map = ((ShuffleBlockId) block._1()).mapId();
                Source known = sources.get(index);
                long bytes = (Long) block._2() + (known == null ? 0 : known.bytes());
                sources.put(index, new Source(place._1(), shuffle, map, index, bytes));
            }
        }
        return sources.values();
    }

    /** The nodes give a batch each in turn, and readers begin at different ones. */
    private List<Source> inTurns(Iterable<Source> sources) {
        Map<String, Queue<Source>> byNode = new TreeMap<>();
        for (Source source : sources)
            byNode.computeIfAbsent(source.location().executorId(), node -> new ArrayDeque<>())
                .add(source);
        List<Queue<Source>> nodes = new ArrayList<>(byNode.values());
        Collections.rotate(nodes, first);
        List<Source> ordered = new ArrayList<>();
        for (; !nodes.isEmpty(); nodes.removeIf(Queue::isEmpty))
            for (Queue<Source> node : nodes)
                takeBatch(node, ordered);
        return ordered;
    }

    private void takeBatch(Queue<Source> node, List<Source> ordered) {
        long bytes = 0;
        for (int count = 0; count < Fetcher.MOST_SLICES && !node.isEmpty(); count++) {
            bytes += node.element().bytes();
            if (count > 0 && bytes > Fetcher.batchBytes(executor))
                return;
            ordered.add(node.remove());
        }
    }

    /** Gets those that this executor has not yet seen. */
    private Map<Long, int[]> indexes(List<Source> sources, TaskContext task,
                                     ShuffleReadMetricsReporter metrics) {
        var known = executor.indexes.computeIfAbsent(shuffle, id -> new ConcurrentHashMap<>());
        List<Slice> unknown = new ArrayList<>();
        for (Source source : sources)
            if (Names.hasIndex(source.location()) && !known.containsKey(source.map())) {
                var row = new Client.Wanted(Names.index(nameOf(source)), 0, 1);
                unknown.add(new Slice(source, row, Fetcher.NO_PARTITION, 0));
            }
        unknown.sort(Comparator.comparing(slice -> slice.source().location().executorId()));
        Fetcher fetcher = new Fetcher(executor, unknown, true, task, metrics);
        for (Fetcher.Row row; (row = fetcher.next()) != null;) {
            int[] starts = new int[row.bytes().length / Integer.BYTES];
            ByteBuffer.wrap(row.bytes()).asIntBuffer().get(starts);
            known.put(row.source().map(), starts);
        }
        return known;
    }

    private void cut(Source source, int[] starts, List<Slice> slices) {
        int pieceSize = executor.settings.pieceSize();
        for (int piece = 0; piece < starts.length && starts[piece] < end; piece++) {
            boolean isLast = piece + 1 == starts.length;
            int from = Math.max(first, starts[piece]);
            int to = isLast ? end : Math.min(end, starts[piece + 1] + 1);
            if (from >= to)
                continue;
            var rows = new Client.Wanted(Names.piece(nameOf(source), piece), from - starts[piece],
                                         to - starts[piece]);
            // Spark's sizes may be averages, but a piece that lies within the range is full.
            boolean isWhole = !isLast && starts[piece] >= first && starts[piece + 1] < end;
            long bytes = isWhole ? pieceSize : Math.min(source.bytes(), pieceSize);
            slices.add(new Slice(source, rows, from, bytes));
        }
    }

    private String nameOf(Source source) {
        return executor.names.map(shuffle, source.map());
    }
}
