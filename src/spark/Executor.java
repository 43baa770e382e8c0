package barge.spark;

import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.io.CompressionCodec$;
import org.apache.spark.util.ThreadUtils;

/** What the tasks of one executor share. */
final class Executor implements AutoCloseable {
    final Settings settings;
    final Names names;
    final Daemons daemons;
    final ExecutorService fetchers = ThreadUtils.newDaemonCachedThreadPool("barge-fetch");
    /** The bytes that one reader may have asked for and not yet used. */
    final long maxInFlight;
    /** Of a map with more partitions than this, Spark knows only their average size. */
    final int mostKnownSizes;
    /** Whether compressed blocks that follow each other can be read as one. */
    final boolean canJoinBlocks;
    /** By shuffle and map: the partition with which each piece begins. See MapOutput. */
    final Map<Integer, Map<Long, int[]>> indexes = new ConcurrentHashMap<>();
    /** Idle buffers of one piece each. There is at most one for each task that runs at once. */
    final Queue<ByteBuffer> buffers = new ConcurrentLinkedQueue<>();

    Executor(SparkEnv env) {
        SparkConf conf = env.conf();
        CompressionCodec$ codecs = CompressionCodec$.MODULE$;
        settings = Settings.of(conf);
        names = Names.of(conf);
        daemons = new Daemons(settings, env.executorId());
        maxInFlight = conf.getSizeAsMb("spark.reducer.maxSizeInFlight", "48m") << 20;
        mostKnownSizes = conf.getInt("spark.shuffle.minNumPartitionsToHighlyCompress", 2000);
        canJoinBlocks = !env.serializerManager().encryptionEnabled() &&
                        (!conf.getBoolean("spark.shuffle.compress", true) ||
                         codecs.supportsConcatenationOfSerializedStreams(codecs.createCodec(conf)));
    }

    @Override
    public void close() {
        fetchers.shutdownNow();
        daemons.close();
    }
}
