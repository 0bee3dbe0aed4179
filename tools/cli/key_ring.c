/* Where a command gets a key file's passphrase. */
#include "client/crypto/guard.h"
#include "common/text.h"
#include "tools/cli/volume_key.h"

#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static int terminal = -1;
static struct termios echoing;

static void restore_and_end(int number)
{
    tcsetattr(terminal, TCSAFLUSH, &echoing);
    signal(number, SIG_DFL);
    raise(number);
}

/* One read is one line. Flushing afterwards keeps the rest of a long one from the shell. */
static int ask_once(const char *prompt, const char *path, struct bh_secret **secret,
                    struct bh_error *error)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sighandler_t before[G_N_ELEMENTS(endings)];
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        before[i] = signal(endings[i], restore_and_end);
    struct termios silent = echoing;
    silent.c_lflag = (silent.c_lflag & ~(tcflag_t)ECHO) | ICANON | ECHONL;
    tcsetattr(terminal, TCSANOW, &silent);
    struct bh_error flat;
    bh_error_set(&flat, "%s %s: ", prompt, path);
    dprintf(terminal, "%s", flat.text);

    g_autoptr(bh_secret_t) line = bh_guarded_new(sizeof *line);
    ssize_t length = read(terminal, line->text, BH_SECRET_MAX_BYTES + 1);
    bool whole = length > 1 && line->text[length - 1] == '\n';
    tcsetattr(terminal, whole ? TCSANOW : TCSAFLUSH, &echoing);
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        signal(endings[i], before[i]);
    if (!whole)
        return bh_fail(error, -EINVAL, "that is no passphrase: type 1 to %d bytes, then Enter",
                       BH_SECRET_MAX_BYTES);
    line->length = (size_t)length - 1;
    /* Else a key could get a passphrase that no file can hold. */
    if (bh_text_secret("the terminal", "passphrase", line->text, &line->length, error) < 0)
        return -EINVAL;
    *secret = g_steal_pointer(&line);
    return 0;
}

static int ask(const char *path, bool is_new, struct bh_secret **secret, struct bh_error *error)
{
    g_autoptr(bh_secret_t) first = NULL;
    g_autoptr(bh_secret_t) second = NULL;
    terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (terminal < 0)
        return -ENOTTY;
    /* In the background, asking would stop the command. */
    int rc = tcgetpgrp(terminal) == getpgrp() && tcgetattr(terminal, &echoing) == 0 ? 0 : -ENOTTY;
    if (rc == 0)
        rc = ask_once(is_new ? "New passphrase for" : "Passphrase for", path, &first, error);
    if (rc == 0 && is_new)
        rc = ask_once("The same again for", path, &second, error);
    close(terminal);
    if (second && (first->length != second->length ||
                   sodium_memcmp(first->text, second->text, first->length) != 0))
        return bh_fail(error, -EINVAL, "the two passphrases differ: try again");
    if (rc == 0)
        *secret = g_steal_pointer(&first);
    return rc;
}

struct bh_keyring bh_key_ring_of(const struct bh_call *call, const struct bh_settings *settings)
{
    if (!call)
        return (struct bh_keyring){.settings = settings};
    bh_guard_process(settings);
    return (struct bh_keyring){
        .settings = settings,
        .key_file = call->option[BH_OPTION_KEY_FILE],
        .passphrase_file = call->option[BH_OPTION_PASSPHRASE_FILE],
        .ask = ask,
    };
}

/* A detached client has neither our terminal nor our descriptors, but can open a pipe of ours. */
int bh_key_pass_on(const struct bh_call *call, struct bh_error *error)
{
    const char *source = call->option[BH_OPTION_PASSPHRASE_FILE];
    if (!source)
        return 0;
    g_autoptr(bh_secret_t) passphrase = NULL;
    int rc = strcmp(source, "-") == 0 ? ask(bh_call_argument(call, 0), false, &passphrase, error)
                                      : bh_secret_read(source, "passphrase", &passphrase, error);
    if (rc == -ENOTTY)
        return bh_fail(error, rc, "there is no terminal to ask at: give --passphrase-file a file");
    if (rc != 0)
        return rc;
    int ends[2];
    if (pipe(ends) < 0 || write(ends[1], passphrase->text, passphrase->length) < 0)
        return bh_fail(error, -EIO, "cannot pass the passphrase on: %m; check this user's limits");
    close(ends[1]);
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", (int)getpid(), ends[0]);
    g_setenv("BULKHEAD_PASSPHRASE_FILE", path, TRUE);
    return 0;
}
