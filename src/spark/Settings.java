package barge.spark;

import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.function.LongSupplier;
import org.apache.spark.SparkConf;

/** The `spark.barge.*` settings, which docs/spark.md describes. Times are in seconds. */
record Settings(List<String> sockets, int pieceSize, double ttl, double patience, double timeout) {
    private static final String TESTED_SPARK = "4.3";
    private static final String PREFIX = "spark.barge.";
    private static final Set<String> NAMES =
        Set.of("socket", "pieceSize", "ttl", "patience", "timeout");

    /** Also refuses a Spark, or settings of Spark's, with which the plug-in cannot work. */
    static Settings of(SparkConf conf) {
        checkVersion(org.apache.spark.package$.MODULE$.SPARK_VERSION());
        require(conf, "spark.shuffle.manager", "barge.spark.BargeShuffleManager");
        // It gives the attempts of a map one id, and so their tables one name.
        refuse(conf, "spark.shuffle.useOldFetchProtocol");
        refuse(conf, "spark.shuffle.push.enabled");
        for (var pair : conf.getAllWithPrefix(PREFIX))
            if (!NAMES.contains(pair._1()))
                throw new IllegalArgumentException(PREFIX + pair._1() + " is unknown; Barge has " +
                                                   NAMES.stream().sorted().toList());
        String[] sockets = conf.get(PREFIX + "socket", "").split(",", -1);
        long pieceSize = bounded(conf, "pieceSize", 1 << 10, 1 << 30, "a size from 1k to 1g",
                                 () -> conf.getSizeAsBytes(PREFIX + "pieceSize", "4m"));
        return new Settings(Arrays.stream(sockets).map(String::strip).toList(), (int) pieceSize,
                            seconds(conf, "ttl", "24h"), seconds(conf, "patience", "10s"),
                            seconds(conf, "timeout", "120s"));
    }

    static void requireStorage(SparkConf conf) {
        require(conf, "spark.shuffle.sort.io.plugin.class", "barge.spark.BargeShuffleDataIO");
    }

    /** The plug-in extends classes that Spark keeps for itself, and changes between releases. */
    private static void checkVersion(String version) {
        if (!version.startsWith(TESTED_SPARK + "."))
            throw new IllegalStateException("Barge's shuffle is tested with Spark " + TESTED_SPARK +
                                            ", and this is " + version + "; use Spark " +
                                            TESTED_SPARK + ", or remove Barge's settings");
    }

    private static void require(SparkConf conf, String key, String value) {
        if (!conf.get(key, "").equals(value))
            throw new IllegalArgumentException("Barge's shuffle also needs " + key + "=" + value);
    }

    private static void refuse(SparkConf conf, String key) {
        if (conf.getBoolean(key, false))
            throw new IllegalArgumentException("Barge's shuffle needs " + key + "=false");
    }

    /** A bare number is seconds, as in Spark's own timeouts. */
    private static double seconds(SparkConf conf, String name, String fallback) {
        return bounded(conf, name, 1, 3650L * 24 * 3600, "a time from 1s to 3650d",
                       () -> conf.getTimeAsSeconds(PREFIX + name, fallback));
    }

    private static long bounded(SparkConf conf, String name, long least, long most, String kind,
                                LongSupplier parse) {
        long value;
        try {
            value = parse.getAsLong();
        } catch (IllegalArgumentException malformed) {
            value = -1;
        }
        if (value < least || value > most)
            throw new IllegalArgumentException(PREFIX + name + " must be " + kind + ", not '" +
                                               conf.get(PREFIX + name) + "'");
        return value;
    }
}
