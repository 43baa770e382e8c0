package barge.spark;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;

/** The daemons that this JVM can reach, which is usually one. Any thread may use it. */
final class Daemons implements AutoCloseable {
    interface Action<T> {
        T on(Client client) throws BargeException;
    }

    private static final long PAUSE_NANOS = 100_000_000;

    private final Settings settings;
    private final int home;
    private final Map<String, Client> clients = new HashMap<>();
    private boolean isClosed;

    /** Executors take the sockets in turn, by their numbers. */
    Daemons(Settings settings, String executor) {
        this.settings = settings;
        home = executor.matches("\\d{1,9}") ? Integer.parseInt(executor) : 0;
    }

    /** Acts on the first daemon that is there, and waits `patience` seconds for one to come. */
    <T> T call(double patience, Action<T> action) throws BargeException {
        long began = System.nanoTime();
        int count = settings.sockets().size();
        for (int tried = 1;; tried++) {
            try {
                return action.on(connect(settings.sockets().get((home + tried - 1) % count)));
            } catch (BargeException failure) {
                if (failure.status != BargeException.DAEMON_UNAVAILABLE)
                    throw failure;
                if (tried % count != 0)
                    continue;
                if (System.nanoTime() - began >= patience * 1e9 ||
                    Thread.currentThread().isInterrupted())
                    throw absent(failure);
                LockSupport.parkNanos(PAUSE_NANOS);
            }
        }
    }

    <T> T call(Action<T> action) throws BargeException {
        return call(settings.patience(), action);
    }

    private static BargeException absent(BargeException cause) {
        return new BargeException(
            cause.status, "Barge's shuffle needs a barged on the driver's host and on every "
                              + "executor's; start it, or set spark.barge.socket to its socket: " +
                              cause.getMessage());
    }

    private synchronized Client connect(String socket) throws BargeException {
        if (isClosed)
            throw Client.stopped();
        if (!clients.containsKey(socket))
            clients.put(socket, new Client(socket, settings.patience()));
        return clients.get(socket);
    }

    @Override
    public synchronized void close() {
        isClosed = true;
        clients.values().forEach(Client::close);
        clients.clear();
    }
}
