package barge.spark;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/**
 * A connection to one daemon, for tables of one binary column. Any thread may use it, and it
 * connects anew after the daemon has restarted. Times are in seconds.
 */
final class Client implements AutoCloseable {
    /** Rows [start, stop) of a table. */
    record Wanted(String name, int start, int stop) {}

    private interface Call {
        void run() throws BargeException;
    }

    private static boolean isLoaded;

    /** The daemon's name as of the last send, since a daemon may come back under another. */
    volatile String node;
    private final long handle;
    /** Calls share it, and `close` takes it alone. */
    private final ReentrantReadWriteLock use = new ReentrantReadWriteLock();
    private boolean isClosed;

    /** An empty `socket` means the default. */
    Client(String socket, double timeout) throws BargeException {
        loadLibrary();
        handle = connect(socket.getBytes(UTF_8), timeout);
        node = new String(daemonName(handle), UTF_8);
    }

    /**
     * Stores a table on this node. Row i is bytes [offsets[i], offsets[i + 1]) of a direct buffer.
     */
    void send(String name, ByteBuffer bytes, int[] offsets, int rows, double ttl, double timeout)
        throws BargeException {
        byte[] table = name.getBytes(UTF_8);
        whileOpen(() -> {
            byte[] holder = send(handle, table, bytes, offsets, rows, ttl, timeout);
            node = new String(holder, UTF_8);
        });
    }

    /** Copies of all the wanted rows in order, with null for an empty one. */
    byte[][] getMany(String source, List<Wanted> tables, double timeout) throws BargeException {
        StringBuilder names = new StringBuilder();
        int[] ranges = new int[2 * tables.size()];
        int next = 0, count = 0;
        for (Wanted table : tables) {
            names.append(table.name).append('\0');
            ranges[next++] = table.start;
            ranges[next++] = table.stop;
            count += table.stop - table.start;
        }
        byte[] from = source.getBytes(UTF_8), list = names.toString().getBytes(UTF_8);
        byte[][] rows = new byte[count][];
        whileOpen(() -> getMany(handle, from, list, ranges, timeout, rows));
        return rows;
    }

    void drop(String prefix, boolean everywhere) throws BargeException {
        whileOpen(() -> drop(handle, prefix.getBytes(UTF_8), everywhere));
    }

    /** Ends the calls that are under way. Call it once. */
    @Override
    public void close() {
        shutdown(handle);
        use.writeLock().lock();
        isClosed = true;
        close(handle);
        use.writeLock().unlock();
    }

    static BargeException stopped() {
        return new BargeException(BargeException.INTERRUPTED, "Spark has stopped its shuffle");
    }

    private void whileOpen(Call call) throws BargeException {
        use.readLock().lock();
        try {
            if (isClosed)
                throw stopped();
            call.run();
        } finally {
            use.readLock().unlock();
        }
    }

    /** The JVM loads a library only from a file, so the jar's is copied to one for a moment. */
    private static synchronized void loadLibrary() {
        if (isLoaded)
            return;
        String machine = System.getProperty("os.arch").replace("amd64", "x86_64");
        try (InputStream library = Client.class.getResourceAsStream("native-" + machine + ".so")) {
            if (library == null)
                throw new IllegalStateException("barge-spark.jar was not built for " + machine +
                                                "; run `make spark` on such a machine");
            Path folder = Files.createTempDirectory("barge-spark-");
            Path file = folder.resolve("libbarge-spark.so");
            try {
                Files.copy(library, file, StandardCopyOption.REPLACE_EXISTING);
                System.load(file.toAbsolutePath().toString());
            } finally {
                Files.deleteIfExists(file);
                Files.delete(folder);
            }
        } catch (IOException | UnsatisfiedLinkError cause) {
            throw new IllegalStateException(
                "cannot load the library in barge-spark.jar; java.io.tmpdir must allow programs, "
                + "and the jar must be built on a system no newer than this one: " + cause);
        }
        isLoaded = true;
    }

    private static native long connect(byte[] socket, double timeout) throws BargeException;

    private static native byte[] daemonName(long client);

    private static native void shutdown(long client);

    private static native void close(long client);

    /** Gives the name of the daemon that took the table. */
    private static native byte[] send(long client, byte[] name, ByteBuffer bytes, int[] offsets,
                                      int rows, double ttl, double timeout) throws BargeException;

    private static native void getMany(long client, byte[] source, byte[] names, int[] ranges,
                                       double timeout, byte[][] rows) throws BargeException;

    private static native void drop(long client, byte[] prefix, boolean everywhere)
        throws BargeException;
}
