package barge.spark;

import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** A failed call of libbarge. */
final class BargeException extends IOException {
    private static final long serialVersionUID = 1;

    // The numbers of barge/status.h, which never change.
    static final int TIMEOUT = 2;
    static final int NO_SPACE = 3;
    static final int PEER_UNAVAILABLE = 4;
    static final int DAEMON_UNAVAILABLE = 6;
    static final int INTERRUPTED = 7;

    final int status;

    BargeException(int status, String message) {
        super(message);
        this.status = status;
    }

    /** For native.c. */
    BargeException(int status, byte[] message) {
        this(status, new String(message, StandardCharsets.UTF_8));
    }

    /** Whether a longer wait might have helped. */
    boolean mayPass() {
        return status == TIMEOUT || status == NO_SPACE || status == PEER_UNAVAILABLE;
    }

    /** Whether a get has failed for a cause that says nothing of the daemon that has the table. */
    boolean sparesTheSource() {
        return status == NO_SPACE || status == DAEMON_UNAVAILABLE || status == INTERRUPTED;
    }
}
