/* agyctl, the hook shim and the holder, for when the daemon is up and all goes well.
 *
 *   PROGRAM ARG...        as agyctl/entry.py, which it becomes for anything else
 *   PROGRAM --hook EVENT  as hooks/shim.py; exits 1, with stdin unread, to leave the event to that
 *   PROGRAM --holder      as agyd/bridge/holder_program.py
 *
 * It starts no daemon, repeats no call and words no error of a call: the Python clients do. The frames are those of
 * agyd/protocol/frames.py. build.py defines the names in capitals that entry.py has, and this file lacks.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { HOOK = 2, MAX_CLIENT_FRAME = 4 << 20 };
enum { ARRAY = 0x90, BIN8 = 0xc4, BIN32 = 0xc6, UINT64 = 0xcf }; /* MessagePack's markers. */
enum outcome { FINE, LOST, FROZEN };

typedef struct {
    unsigned char *at;
    size_t size, room;
} Bytes;

typedef struct {
    int what;
    char *data; /* Followed by a NUL. */
    size_t size;
} Instruction;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double clamp(double value, double least, double most) {
    return value < least ? least : value > most ? most : value;
}

/* Frames */

/* Lengthens it, and returns the new part, after which there is a spare byte. */
static unsigned char *extend(Bytes *bytes, size_t more) {
    if (bytes->size + more >= bytes->room) {
        bytes->room = 2 * bytes->size + more + 1;
        if (!(bytes->at = realloc(bytes->at, bytes->room))) abort();
    }
    bytes->size += more;
    return bytes->at + bytes->size - more;
}

static void append(Bytes *bytes, const void *data, size_t size) {
    if (size) memcpy(extend(bytes, size), data, size);
}

static void to_big_endian(unsigned char *place, size_t width, uint64_t value) {
    for (; width; value >>= 8) place[--width] = value;
}

static uint64_t from_big_endian(const unsigned char *place, size_t width) {
    uint64_t value = 0;
    while (width--) value = value << 8 | *place++;
    return value;
}

static void pack_head(Bytes *frame, int marker, size_t width, uint64_t value) {
    *extend(frame, 1) = marker;
    to_big_endian(extend(frame, width), width, value);
}

static void pack_number(Bytes *frame, uint64_t value) { pack_head(frame, UINT64, 8, value); }

static void pack_bytes(Bytes *frame, const void *data, size_t size) {
    pack_head(frame, BIN32, 4, size);
    append(frame, data, size);
}

/* As one field, with a NUL between them, or after each. */
static void pack_strings(Bytes *frame, char **strings, bool after_each) {
    Bytes joined = {0};
    for (; *strings; strings++) append(&joined, *strings, strlen(*strings) + (after_each || strings[1]));
    pack_bytes(frame, joined.at, joined.size);
    free(joined.at);
}

static Bytes begin_frame(int tag, int fields) {
    Bytes frame = {0};
    extend(&frame, 4);
    pack_head(&frame, ARRAY + 1 + fields, 1, tag);
    return frame;
}

static bool unpack_instruction(Bytes *body, Instruction *found) {
    unsigned char *at = body->at;
    if (body->size < 5 || at[0] != ARRAY + 3 || at[1] != INSTRUCTION || at[3] < BIN8 || at[3] > BIN32) return false;
    size_t width = 1u << (at[3] - BIN8), start = 4 + width;
    if (body->size < start || from_big_endian(at + 4, width) != body->size - start) return false;
    at[body->size] = 0;
    *found = (Instruction){at[2], (char *)at + start, body->size - start};
    return true;
}

static bool is_number(Instruction told) {
    return told.size && told.size <= 18 && strspn(told.data, "0123456789") == told.size;
}

/* Descriptors. No signal handler returns, so no call is ever interrupted. */

static bool ready_within(int descriptor, short event, double seconds) {
    return poll(&(struct pollfd){descriptor, event, 0}, 1, seconds < 0 ? -1 : (int)(seconds * 1000)) != 0;
}

/* Sets errno if it fails, to EAGAIN if nothing could be written for so long. */
static bool write_all(int descriptor, const void *data, size_t size, double patience) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, (const char *)data + done, size - done);
        if (count >= 0) done += count;
        else if (errno != EAGAIN || !ready_within(descriptor, POLLOUT, patience)) return false;
    }
    return true;
}

static enum outcome send_frame(int daemon, Bytes frame) {
    to_big_endian(frame.at, 4, frame.size - 4);
    enum outcome outcome = write_all(daemon, frame.at, frame.size, PATIENCE) ? FINE : errno == EAGAIN ? FROZEN : LOST;
    free(frame.at);
    return outcome;
}

static enum outcome receive(int daemon, unsigned char *place, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(daemon, place + done, size - done);
        if (count > 0) done += count;
        else if (count == 0 || errno != EAGAIN) return LOST;
        else if (!ready_within(daemon, POLLIN, PATIENCE)) return FROZEN;
    }
    return FINE;
}

/* What it finds lasts until it is next called. Anything but an instruction counts as a lost connection. */
static enum outcome receive_instruction(int daemon, Instruction *found) {
    static Bytes body;
    unsigned char head[4];
    enum outcome outcome = receive(daemon, head, 4);
    if (outcome != FINE) return outcome;
    size_t size = from_big_endian(head, 4);
    if (size > MAX_DAEMON_FRAME) return LOST;
    body.size = 0;
    outcome = receive(daemon, extend(&body, size), size);
    return outcome == FINE && !unpack_instruction(&body, found) ? LOST : outcome;
}

/* The daemon */

/* The rule of agyd/core/paths.py. False if the path is too long. */
static bool find_socket(struct sockaddr_un *address) {
    const char *named = getenv("AGYD_SOCKET"), *given = getenv("XDG_RUNTIME_DIR");
    char *path = address->sun_path, base[PATH_MAX], parent[PATH_MAX];
    int room = sizeof address->sun_path;
    address->sun_family = AF_UNIX;
    if (named && *named) return snprintf(path, room, "%s", named) < room;
    if (given && *given == '/') {
        snprintf(parent, sizeof parent, "%s", given);
        const char *above = dirname(parent);
        bool gone = access(given, F_OK) && !access(above, F_OK) && access(above, W_OK);
        if (!gone) return snprintf(path, room, "%s/agyd/control.sock", given) < room;
    }
    snprintf(base, sizeof base, "/run/user/%u", getuid());
    if (!access(base, F_OK)) return snprintf(path, room, "%s/agyd/control.sock", base) < room;
    return snprintf(path, room, "/tmp/agyd-%u/control.sock", getuid()) < room;
}

/* -1 unless this user's daemon takes the connection at once; errno is then EAGAIN if its backlog is full. */
static int dial(const struct sockaddr_un *address) {
    int daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred peer;
    socklen_t size = sizeof peer;
    errno = 0;
    if (!connect(daemon, (const struct sockaddr *)address, sizeof *address) &&
        !getsockopt(daemon, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == getuid())
        return daemon;
    if (daemon >= 0) close(daemon);
    return -1;
}

/* Waits for as long as a live daemon takes to speak, as `receive_or_probe` in entry.py does. */
static enum outcome await_daemon(int daemon, const struct sockaddr_un *address, double began, double limit) {
    for (;;) {
        double waited = now() - began;
        double quiet = limit ? clamp(limit - waited + QUIET, QUIET, 86400) : clamp(waited, QUIET, LONGEST_SILENCE);
        if (ready_within(daemon, POLLIN, quiet)) return FINE;
        int probe = dial(address);
        if (probe < 0) return errno == EAGAIN ? FROZEN : LOST;
        Bytes refusable = begin_frame(COMMAND, 1);
        pack_number(&refusable, 0);
        send_frame(probe, refusable);
        bool answered = ready_within(probe, POLLIN, limit ? PATIENCE : clamp(waited, PATIENCE, LONGEST_SILENCE));
        close(probe);
        if (!answered) return ready_within(daemon, POLLIN, QUIET) ? FINE : FROZEN;
    }
}

/* Or the socket would take the place of one. */
static bool streams_are_open(void) {
    return fcntl(0, F_GETFD) >= 0 && fcntl(1, F_GETFD) >= 0 && fcntl(2, F_GETFD) >= 0;
}

/* agyctl */

static char python_client[PATH_MAX + sizeof "/agyctl-python"];
static char *volatile parting = "";

static void on_interrupt(int number) {
    write_all(2, parting, strlen(parting), -1);
    _exit(128 + number);
}

/* Before any wait, since an upgrade may move this program meanwhile. */
static void find_python_client(void) {
    char self[PATH_MAX] = "";
    bool found = readlink("/proc/self/exe", self, sizeof self - 1) > 0;
    snprintf(python_client, sizeof python_client, "%s%sagyctl-python", found ? dirname(self) : "", found ? "/" : "");
}

static _Noreturn void become_python(char **before, char **arguments) {
    Bytes argv = {0};
    append(&argv, &(char *){python_client}, sizeof(char *));
    for (; before && *before; before++) append(&argv, before, sizeof *before);
    do append(&argv, arguments, sizeof *arguments);
    while (*arguments++);
    execvp(python_client, (char **)argv.at);
    dprintf(2, "agyctl: cannot run %s: %s. Install agyd again.\n", python_client, strerror(errno));
    _exit(1);
}

/* As `is_local` in entry.py. LOCAL has a bar on each side of each command. */
static bool is_local(char **arguments) {
    if (!arguments[0] || arguments[0][0] == '-') return true;
    char one[64], two[64];
    snprintf(one, sizeof one, "|%.30s|", arguments[0]);
    snprintf(two, sizeof two, "|%.30s %.30s|", arguments[0], arguments[1] ? arguments[1] : "");
    for (; *arguments; arguments++)
        if (!strcmp(*arguments, "--help")) return true;
    return strstr(LOCAL, one) || strstr(LOCAL, two);
}

typedef struct {
    char **arguments;
    uint64_t id[2], bookmark;
    double began;
} Call;

/* Has entry.py go on with the call, or report why it cannot: see `Progress` there. */
static _Noreturn void hand_over(const Call *call, const char *trouble, int error) {
    char progress[160];
    snprintf(progress, sizeof progress, "%s %d %016" PRIx64 "%016" PRIx64 " %" PRIu64 " %" PRIu64, trouble, error,
             call->id[0], call->id[1], (uint64_t)(call->began * 1000), call->bookmark);
    become_python((char *[]){"--take-over", progress, parting, NULL}, call->arguments);
}

static Bytes command_frame(const Call *call, const char *cwd) {
    unsigned char id[16];
    to_big_endian(id, 8, call->id[0]);
    to_big_endian(id + 8, 8, call->id[1]);
    Bytes frame = begin_frame(COMMAND, 9);
    pack_number(&frame, VERSION);
    pack_bytes(&frame, id, sizeof id);
    pack_strings(&frame, call->arguments, true);
    pack_bytes(&frame, cwd, strlen(cwd));
    pack_strings(&frame, environ, false);
    mode_t mask = umask(077);
    umask(mask);
    pack_number(&frame, mask);
    pack_number(&frame, isatty(1) << 1 | isatty(2) << 2);
    pack_number(&frame, 0); /* Time elapsed, */
    pack_number(&frame, 0); /* and bookmark. */
    return frame;
}

static _Noreturn void agyctl(char **arguments) {
    find_python_client();
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    Call call = {arguments, {time.tv_sec * UINT64_C(1000000000) + time.tv_nsec}, 0, now()};
    struct sockaddr_un address = {0};
    char cwd[PATH_MAX];
    int daemon;
    if (is_local(arguments) || !streams_are_open() || getentropy(&call.id[1], sizeof call.id[1]) ||
        !getcwd(cwd, sizeof cwd) || !find_socket(&address) || (daemon = dial(&address)) < 0)
        become_python(NULL, arguments);
    if (signal(SIGINT, on_interrupt) == SIG_IGN) signal(SIGINT, SIG_IGN);

    double limit = 0;
    Instruction told;
    enum outcome outcome = send_frame(daemon, command_frame(&call, cwd));
    while (outcome == FINE && (outcome = await_daemon(daemon, &address, call.began, limit)) == FINE &&
           (outcome = receive_instruction(daemon, &told)) == FINE) {
        if (told.what == PRINT || told.what == PRINT_ERROR) {
            if (write_all(told.what, told.data, told.size, -1)) continue;
            if (errno == EPIPE) _exit(128 + SIGPIPE);
            if (told.what == PRINT) hand_over(&call, "unprinted", errno);
        } else if (told.what == DO_CONFIRM) {
            outcome = send_frame(daemon, begin_frame(CONFIRM, 0));
        } else if (told.what == IF_INTERRUPTED) {
            char *copy = strdup(told.data);
            if (copy) parting = copy;
        } else if (told.what == SEND_INPUT || told.what == RUN_LOCALLY) {
            become_python(NULL, arguments); /* The daemon has done nothing yet. */
        } else if (told.what == KEEP_WAITING && is_number(told)) {
            limit = strtoull(told.data, NULL, 10) / 1000.0;
        } else if (told.what == BOOKMARK && is_number(told)) {
            call.bookmark = strtoull(told.data, NULL, 10);
        } else if (told.what == EXIT && is_number(told)) {
            _exit(strtoull(told.data, NULL, 10) & 0xff);
        } else {
            outcome = LOST;
        }
    }
    hand_over(&call, outcome == FROZEN ? "frozen" : "lost", 0);
}

/* The hook shim */

static void give_up(int number) {
    (void)number;
    _exit(0);
}

static void be_patient(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {1, 500000}}, NULL); }

/* All of it is read, lest its writer fail, but no more is kept than the daemon needs in order to refuse it. */
static Bytes read_payload(void) {
    Bytes payload = {0};
    char part[65536];
    for (ssize_t count; (count = read(0, part, sizeof part));) {
        if (count < 0 && (errno != EAGAIN || !ready_within(0, POLLIN, -1))) break;
        if (count > 0 && payload.size <= MAX_CLIENT_FRAME) append(&payload, part, count);
    }
    return payload;
}

static _Noreturn void hook(const char *event) {
    struct sockaddr_un address = {0};
    char stop_marker[sizeof address.sun_path + sizeof ".stopped"];
    int daemon;
    if (!streams_are_open() || !find_socket(&address)) _exit(1);
    snprintf(stop_marker, sizeof stop_marker, "%s.stopped", address.sun_path);
    if (!access(stop_marker, F_OK) || (daemon = dial(&address)) < 0) _exit(1);

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGALRM, give_up);
    be_patient();
    Bytes payload = read_payload(), frame = begin_frame(HOOK, 4);
    pack_number(&frame, VERSION);
    pack_bytes(&frame, event, strlen(event));
    pack_strings(&frame, environ, false);
    pack_bytes(&frame, payload.at, payload.size);
    Instruction told;
    enum outcome outcome = send_frame(daemon, frame);
    while (outcome == FINE && receive_instruction(daemon, &told) == FINE) {
        be_patient();
        if (told.what == KEEP_WAITING) continue;
        if (told.what != PRINT || !write_all(1, told.data, told.size, -1)) break;
        outcome = send_frame(daemon, begin_frame(CONFIRM, 0));
    }
    _exit(0);
}

/* The holder */

static int lend_pid(int lent, const char *request, size_t size) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (size == 1 && !*request) return listen(lent, SOMAXCONN) ? errno : 0;
    if (size >= sizeof address.sun_path) return ENAMETOOLONG;
    memcpy(address.sun_path, request, size);
    return connect(lent, (struct sockaddr *)&address, sizeof address) ? errno : 0;
}

static _Noreturn void holder(void) {
    for (;;) {
        char request[PATH_MAX];
        int lent;
        _Alignas(struct cmsghdr) char passed[CMSG_SPACE(sizeof lent)];
        struct iovec part = {request, sizeof request};
        struct msghdr message = {
            .msg_iov = &part, .msg_iovlen = 1, .msg_control = passed, .msg_controllen = sizeof passed};
        ssize_t size = recvmsg(0, &message, 0);
        if (size < 0 || message.msg_controllen < CMSG_LEN(sizeof lent)) _exit(0);
        memcpy(&lent, CMSG_DATA((struct cmsghdr *)passed), sizeof lent);
        unsigned char error = lend_pid(lent, request, size);
        close(lent);
        if (!write_all(0, &error, 1, -1)) _exit(0);
    }
}

int main(int count, char **argv) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (count == 3 && !strcmp(argv[1], "--hook")) hook(argv[2]);
    if (count == 2 && !strcmp(argv[1], "--holder")) holder();
    agyctl(argv + (count > 0));
}
