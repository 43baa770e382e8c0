package barge.spark;

import java.security.SecureRandom;
import java.util.HexFormat;
import org.apache.spark.SparkConf;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;

/**
 * Where a map's output is. Its tables are named `spark-APP-TOKEN/SHUFFLE/MAP/PIECE`, on the node
 * that ran it. MAP is the id of the task's attempt, so two attempts never share a name, and Spark's
 * tracker alone says which one counts.
 */
record Names(String application) {
    private static final String TOKEN = "spark.shuffle.barge.token";
    private static final String DAEMON = "barge:";
    private static final Option<String> HAS_INDEX = Option.apply("index");

    /** The attempts of an application share its id, so its driver adds a token to the settings. */
    static void drawToken(SparkConf conf) {
        conf.set(TOKEN, HexFormat.of().toHexDigits(new SecureRandom().nextLong()));
    }

    static Names of(SparkConf conf) {
        return new Names("spark-" + conf.getAppId() + "-" + conf.get(TOKEN) + "/");
    }

    String shuffle(int shuffle) {
        return application + shuffle + "/";
    }

    String map(int shuffle, long map) {
        return shuffle(shuffle) + map + "/";
    }

    static String index(String map) {
        return map + "index";
    }

    static String piece(String map, int piece) {
        return map + piece;
    }

    /**
     * The daemon poses as the executor that holds the output. One failed fetch then voids all of
     * that daemon's maps; found an executor at a time, a loss would use up the stage's attempts.
     */
    static BlockManagerId location(BlockManagerId executor, String node, boolean hasIndex) {
        return BlockManagerId.apply(DAEMON + node, executor.host(), executor.port(),
                                    hasIndex ? HAS_INDEX : Option.empty());
    }

    static String node(BlockManagerId location) {
        return location.executorId().substring(DAEMON.length());
    }

    static boolean hasIndex(BlockManagerId location) {
        return location.topologyInfo().equals(HAS_INDEX);
    }
}
