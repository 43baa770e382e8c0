package barge.spark;

import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.shuffle.api.ShuffleMapOutputWriter;
import org.apache.spark.shuffle.api.ShufflePartitionWriter;
import org.apache.spark.shuffle.api.SingleSpillShuffleMapOutputWriter;
import org.apache.spark.shuffle.api.metadata.MapOutputCommitMessage;
import org.apache.spark.storage.BlockManagerId;

/**
 * Stores one attempt's output, which Spark's writer gives in the order of the partitions.
 *
 * The bytes are cut into pieces of `pieceSize`. A piece is a table with a binary row for each
 * partition, from the one in which it begins to the one in which the next begins. An output of
 * several pieces also has an index: one row, with each piece's first partition as a big-endian int.
 */
final class MapOutput implements ShuffleMapOutputWriter, SingleSpillShuffleMapOutputWriter {
    private final Executor executor;
    private final String name;
    private final long[] lengths;
    private final List<Integer> starts = new ArrayList<>(List.of(0));
    /** Where the rows of the open piece begin in `buffer`. */
    private final int[] offsets;
    private ByteBuffer buffer;
    private int partition;
    /** The daemon that took the first piece, and so must take all. */
    private Client holder;

    MapOutput(Executor executor, String name, int partitions) {
        this.executor = executor;
        this.name = name;
        lengths = new long[partitions];
        offsets = new int[partitions + 1];
    }

    @Override
    public ShufflePartitionWriter getPartitionWriter(int wanted) {
        moveTo(wanted);
        OutputStream stream = new OutputStream() {
            @Override
            public void write(int value) throws IOException {
                room().put((byte) value);
                lengths[wanted]++;
            }

            @Override
            public void write(byte[] bytes, int start, int size) throws IOException {
                for (int done = 0, step; done < size; done += step) {
                    step = Math.min(size - done, room().remaining());
                    buffer.put(bytes, start + done, step);
                }
                lengths[wanted] += size;
            }
        };
        return new ShufflePartitionWriter() {
            @Override
            public OutputStream openStream() {
                return stream;
            }

            @Override
            public long getNumBytesWritten() {
                return lengths[wanted];
            }
        };
    }

    @Override
    public void transferMapSpillFile(File file, long[] sizes, long[] checksums) throws IOException {
        try (FileChannel in = FileChannel.open(file.toPath())) {
            for (int next = 0; next < sizes.length; next++) {
                moveTo(next);
                for (long left = sizes[next]; left > 0;) {
                    int step = (int) Math.min(left, room().remaining());
                    int read = in.read(buffer.slice(buffer.position(), step));
                    if (read < 0)
                        throw new IOException(file + " is shorter than Spark wrote it");
                    buffer.position(buffer.position() + read);
                    left -= read;
                }
            }
        }
        commitAllPartitions(checksums);
    }

    @Override
    public MapOutputCommitMessage commitAllPartitions(long[] checksums) throws IOException {
        if (buffer != null) {
            moveTo(lengths.length - 1);
            sendPiece();
        }
        if (starts.size() > 1) {
            ByteBuffer index = ByteBuffer.allocateDirect(Integer.BYTES * starts.size());
            starts.forEach(index::putInt);
            send(Names.index(name), index, new int[] {0, index.position()}, 1);
        }
        return MapOutputCommitMessage.of(lengths);
    }

    /** The task's failure follows, and that calls `discard`. */
    @Override
    public void abort(Throwable cause) {}

    /** An empty output has no table, so it stays with its executor, and nobody asks for it. */
    BlockManagerId location(BlockManagerId writer) {
        return holder == null ? writer : Names.location(writer, holder.node, starts.size() > 1);
    }

    void releaseBuffer() {
        if (buffer != null)
            executor.buffers.add(buffer.clear());
        buffer = null;
    }

    void discard() throws BargeException {
        if (holder != null)
            holder.drop(name, false);
    }

    private int row() {
        return partition - starts.get(starts.size() - 1);
    }

    private void moveTo(int wanted) {
        if (wanted < partition)
            throw new IllegalArgumentException("partitions must be written in rising order");
        while (partition < wanted) {
            partition++;
            offsets[row()] = buffer == null ? 0 : buffer.position();
        }
    }

    /** The buffer, with space for at least one byte. */
    private ByteBuffer room() throws BargeException {
        if (buffer == null)
            buffer = executor.buffers.poll();
        if (buffer == null)
            buffer = ByteBuffer.allocateDirect(executor.settings.pieceSize());
        if (!buffer.hasRemaining()) {
            sendPiece();
            starts.add(partition);
            buffer.clear();
        }
        return buffer;
    }

    private void sendPiece() throws BargeException {
        offsets[row() + 1] = buffer.position();
        send(Names.piece(name, starts.size() - 1), buffer, offsets, row() + 1);
    }

    private void send(String table, ByteBuffer bytes, int[] bounds, int rows)
        throws BargeException {
        Daemons.Action<Client> store = client -> {
            client.send(table, bytes, bounds, rows, executor.settings.ttl(),
                        executor.settings.timeout());
            return client;
        };
        holder = holder == null ? executor.daemons.call(store) : store.on(holder);
    }
}
