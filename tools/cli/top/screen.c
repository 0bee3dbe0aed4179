#include "tools/cli/top/screen.h"

#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/top/draw.h"

#include <curses.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#define TICK_MS 1000
#define OVERDUE_MS 2000
#define ESCAPE_DELAY_MS 100
#define CONTROL_L '\f'

struct session {
    struct bh_top_picture picture;
    struct bh_top_feed *feed;
    uint64_t interval_ms;
    uint64_t answered_ms;
    uint64_t asked_ms;
    uint64_t due_ms; /* for the next regular call; those for a key come on top */
    bool asking;
    bool regular; /* the call under way adds to the plots */
};

static volatile sig_atomic_t ending;

static void end_soon(int number G_GNUC_UNUSED)
{
    ending = true;
}

/* endwin is not safe in a handler, but the process is lost anyway, and the terminal need not be. */
static void crash(int number)
{
    endwin();
    raise(number);
}

/*
 * ncurses itself handles SIGTSTP and SIGWINCH. Those too are let in only while waiting, with the
 * mask `before`, so that no handler finds the screen half drawn and none goes unnoticed.
 */
static void catch_signals(sigset_t *before)
{
    static const int ends[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM};
    static const int crashes[] = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGTSTP);
    sigaddset(&held, SIGWINCH);
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        sigaddset(&held, ends[i]);
        sigaction(ends[i], &(struct sigaction){.sa_handler = end_soon}, NULL);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(crashes); i++)
        sigaction(crashes[i], &(struct sigaction){.sa_handler = crash, .sa_flags = SA_RESETHAND},
                  NULL);
    pthread_sigmask(SIG_BLOCK, &held, before);
}

static void obey(struct bh_top_query *wanted, int key)
{
    switch (key) {
    case 't':
        wanted->by = BH_TOP_BY_TENANT;
        break;
    case 'v':
        wanted->by = BH_TOP_BY_VOLUME;
        break;
    case 'c':
        wanted->by = BH_TOP_BY_CLIENT;
        break;
    case '\t':
        wanted->by = (wanted->by + 1) % BH_TOP_VIEWS;
        break;
    case '>':
    case 's':
    case KEY_RIGHT:
        wanted->sort = (wanted->sort + 1) % BH_TOP_SORTS;
        break;
    case '<':
    case KEY_LEFT:
        wanted->sort = (wanted->sort + BH_TOP_SORTS - 1) % BH_TOP_SORTS;
        break;
    case CONTROL_L:
        clearok(curscr, true);
        break;
    case 'q':
        ending = true;
        break;
    default:
        break;
    }
}

/* Takes over the answer's reply. */
static void show(struct session *session, const struct bh_top_answer *answer)
{
    struct bh_top_picture *picture = &session->picture;
    picture->fault = answer->status == 0 ? (struct bh_error){0} : answer->error;
    if (answer->status != 0)
        return;
    json_decref(picture->reply);
    picture->reply = answer->reply;
    picture->shown = answer->query;
    session->answered_ms = bh_now_ms();
    if (!session->regular)
        return;
    const json_t *total = json_object_get(answer->reply, "total");
    size_t place = picture->updates++ % BH_TOP_TRAIL;
    picture->read_trail[place] = bh_number_of(total, "read_bytes_per_sec");
    picture->write_trail[place] = bh_number_of(total, "write_bytes_per_sec");
}

static void ask_if_due(struct session *session, uint64_t now_ms)
{
    const struct bh_top_picture *picture = &session->picture;
    const struct bh_top_query *wanted = &picture->wanted, *shown = &picture->shown;
    bool outdated =
        !*picture->fault.text &&
        (wanted->by != shown->by || wanted->sort != shown->sort || wanted->limit > shown->limit);
    if (session->asking || (now_ms < session->due_ms && !outdated))
        return;
    session->regular = now_ms >= session->due_ms;
    if (session->regular)
        session->due_ms = now_ms + session->interval_ms;
    session->asking = true;
    session->asked_ms = now_ms;
    bh_top_feed_ask(session->feed, wanted);
}

static void await(const struct session *session, uint64_t now_ms, const sigset_t *mask)
{
    uint64_t wait_ms = session->asking ? TICK_MS : MIN(session->due_ms - now_ms, TICK_MS);
    struct timespec limit = {(time_t)(wait_ms / 1000), (long)(wait_ms % 1000) * 1000000};
    struct pollfd fds[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                           {.fd = bh_top_feed_fd(session->feed), .events = POLLIN}};
    if (ppoll(fds, G_N_ELEMENTS(fds), &limit, mask) > 0 && fds[0].revents & ~POLLIN)
        ending = true; /* the terminal is gone */
}

static int converse(struct session *session, const sigset_t *mask, struct bh_error *error)
{
    struct bh_top_picture *picture = &session->picture;
    while (!ending) {
        struct bh_top_answer answer;
        if (bh_top_feed_take(session->feed, &answer)) {
            if (bh_top_is_final(answer.status))
                return bh_fail(error, answer.status, "%s", answer.error.text);
            session->asking = false;
            show(session, &answer);
        }
        for (int key; (key = getch()) != ERR;)
            obey(&picture->wanted, key);
        if (ending)
            break;
        picture->wanted.limit = bh_top_draw_room();
        uint64_t now_ms = bh_now_ms();
        ask_if_due(session, now_ms);
        bool overdue =
            *picture->fault.text || (session->asking && now_ms - session->asked_ms >= OVERDUE_MS);
        picture->stale_sec = overdue ? MAX((now_ms - session->answered_ms) / 1000, 1) : 0;
        bh_top_draw(picture);
        await(session, now_ms, mask);
    }
    return 0;
}

bool bh_top_screen_is_possible(void)
{
    const char *kind = g_getenv("TERM");
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && kind && *kind &&
           !g_str_equal(kind, "dumb");
}

static int run_on_terminal(struct session *session, struct bh_error *error)
{
    sigset_t mask;
    catch_signals(&mask);
    SCREEN *screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return bh_fail(error, -ENOTTY,
                       "this host does not know the terminal '%s': set TERM, or add --count",
                       g_getenv("TERM"));
    cbreak();
    noecho();
    nodelay(stdscr, true);
    keypad(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    bh_top_draw_init();
    int status = converse(session, &mask, error);
    endwin();
    delscreen(screen);
    return status;
}

int bh_top_screen_run(struct bh_admin *admin, const struct bh_top_query *query,
                      uint64_t interval_ms, struct bh_error *error)
{
    /* Before the screen is taken, so that a wrong config or name fails as in any command. */
    struct bh_top_answer first = {.query = *query};
    int status = bh_top_fetch(admin, query, &first.reply, error);
    if (status != 0)
        return status;
    struct session session = {.picture.wanted = *query,
                              .feed = bh_top_feed_new(admin),
                              .interval_ms = interval_ms,
                              .due_ms = bh_now_ms() + interval_ms,
                              .regular = true};
    if (!session.feed)
        status = bh_fail(error, -errno, "cannot open a descriptor: %m; raise 'ulimit -n'");
    show(&session, &first);
    if (session.feed) {
        status = run_on_terminal(&session, error);
        bh_top_feed_free(session.feed);
    }
    json_decref(session.picture.reply);
    return status;
}
