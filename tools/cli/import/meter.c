#include "tools/cli/import/meter.h"

#include "common/clock.h"
#include "common/workers.h"
#include "tools/cli/describe.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define TICK_MS 250
#define LINE_EVERY_TICKS 40
#define SMOOTHING_TICKS 20
#define FILE_COST_BYTES (128 << 10) /* a file takes about as long as this much data */
#define BAR_MIN_COLUMNS 8
#define BAR_MAX_COLUMNS 40
#define LONGEST_GUESS_SEC (1000 * 3600)

/* A moving average of how fast a count grows. */
struct rate {
    double last;
    double per_sec;
    unsigned ticks;
};

char *bh_meter_quote(const char *path)
{
    GString *text = g_string_new(NULL);
    while (*path) {
        gunichar letter = g_utf8_get_char_validated(path, -1);
        bool plain = g_unichar_validate(letter) && g_unichar_isprint(letter) &&
                     g_unichar_type(letter) != G_UNICODE_LINE_SEPARATOR &&
                     g_unichar_type(letter) != G_UNICODE_PARAGRAPH_SEPARATOR;
        if (!plain)
            g_string_append_printf(text, "\\x%02x", (unsigned char)*path);
        else if (letter == '\\')
            g_string_append(text, "\\\\");
        else
            g_string_append_unichar(text, letter);
        path = plain ? g_utf8_next_char(path) : path + 1;
    }
    return g_string_free(text, false);
}

char *bh_meter_size(uint64_t bytes)
{
    double size = (double)bytes;
    int unit = -1;
    for (; size >= 1024; unit++)
        size /= 1024;
    return unit < 0 ? g_strdup_printf("%.0f B", size)
                    : g_strdup_printf("%.1f %ciB", size, "KMGTPE"[unit]);
}

static void follow(struct rate *rate, double count, uint64_t time_ms)
{
    double per_sec = MAX(count - rate->last, 0) * 1000 / (double)MAX(time_ms, 1);
    rate->ticks = MIN(rate->ticks + 1, SMOOTHING_TICKS);
    rate->per_sec += (per_sec - rate->per_sec) / rate->ticks;
    rate->last = count;
}

static double work_of(uint64_t files, uint64_t bytes)
{
    return (double)files * FILE_COST_BYTES + (double)bytes;
}

/* Returns the part that is done, or a negative number while the whole is not known. */
static double describe(const struct bh_meter *meter, const struct rate *moved,
                       const struct rate *work, GString *line)
{
    g_autofree char *bytes = bh_meter_size(meter->bytes);
    g_autofree char *speed = bh_meter_size((uint64_t)moved->per_sec);
    if (!meter->has_totals) {
        g_string_printf(line, "%s, %" PRIu64 " files, %s/s", bytes, meter->files, speed);
        return -1;
    }
    g_autofree char *total = bh_meter_size(meter->total_bytes);
    double whole = MAX(work_of(meter->total_files, meter->total_bytes), MAX(work->last, 1));
    g_string_printf(line, "%2d%% %s/%s, %" PRIu64 "/%" PRIu64 " files, %s/s",
                    (int)(100 * work->last / whole), bytes, total, meter->files, meter->total_files,
                    speed);
    if (whole - work->last < work->per_sec * LONGEST_GUESS_SEC) {
        unsigned left_sec = (unsigned)((whole - work->last) / work->per_sec);
        g_string_append_printf(line, ", %u:%02u:%02u left", left_sec / 3600, left_sec / 60 % 60,
                               left_sec % 60);
    }
    return work->last / whole;
}

/* A line that wrapped could not be drawn over. */
static void draw(GString *line, double part)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = (window.ws_col ?: 80) - 1;
    int width = MIN(columns - (int)line->len - 3, BAR_MAX_COLUMNS);
    if (part >= 0 && width >= BAR_MIN_COLUMNS) {
        g_string_append(line, " [");
        for (int i = 0; i < width; i++)
            g_string_append_c(line, i < (int)(part * width) ? '#' : '-');
        g_string_append_c(line, ']');
    }
    fprintf(stderr, "\r%.*s\033[K", columns, line->str);
}

static void erase(struct bh_meter *meter)
{
    if (meter->drawn)
        fputs("\r\033[K", stderr);
    meter->drawn = false;
}

static void *run(void *context)
{
    struct bh_meter *meter = context;
    g_autoptr(GString) line = g_string_new(NULL);
    struct rate moved = {0};
    struct rate work = {0};
    uint64_t last_ms = meter->began_ms;
    g_mutex_lock(&meter->lock);
    for (uint64_t tick = 1; !meter->ending; tick++) {
        if (g_cond_wait_until(&meter->wake, &meter->lock, g_get_monotonic_time() + TICK_MS * 1000))
            continue;
        uint64_t now_ms = bh_now_ms();
        follow(&moved, (double)meter->moved_bytes, now_ms - last_ms);
        follow(&work, work_of(meter->files, meter->bytes), now_ms - last_ms);
        last_ms = now_ms;
        double part = describe(meter, &moved, &work, line);
        meter->drawn = meter->terminal;
        if (meter->terminal)
            draw(line, part);
        else if (tick % LINE_EVERY_TICKS == 0)
            fprintf(stderr, "%s\n", line->str);
    }
    g_mutex_unlock(&meter->lock);
    return NULL;
}

void bh_meter_start(struct bh_meter *meter)
{
    *meter = (struct bh_meter){
        .began_ms = bh_now_ms(),
        .terminal = isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0,
        .failures = json_array(),
    };
    g_mutex_init(&meter->lock);
    g_cond_init(&meter->wake);
    meter->threaded = bh_thread_start(&meter->thread, "meter", run, meter) == 0;
}

json_t *bh_meter_end(struct bh_meter *meter)
{
    g_mutex_lock(&meter->lock);
    meter->ending = true;
    g_cond_signal(&meter->wake);
    g_mutex_unlock(&meter->lock);
    if (meter->threaded)
        pthread_join(meter->thread, NULL);
    erase(meter);
    g_cond_clear(&meter->wake);
    g_mutex_clear(&meter->lock);
    return g_steal_pointer(&meter->failures);
}

void bh_meter_rewind(struct bh_meter *meter)
{
    g_mutex_lock(&meter->lock);
    meter->files = meter->bytes = meter->failed = 0;
    json_array_clear(meter->failures);
    g_mutex_unlock(&meter->lock);
}

static void say(struct bh_meter *meter, const char *path, const char *text, bool failure)
{
    g_autofree char *quoted = bh_meter_quote(path);
    g_mutex_lock(&meter->lock);
    erase(meter);
    fprintf(stderr, "bulkhead: %s: %s\n", quoted, text);
    if (failure && meter->failed++ < BH_METER_MAX_FAILURES)
        json_array_append_new(meter->failures,
                              json_pack("{ssso}", "path", quoted, "error", bh_describe_text(text)));
    g_mutex_unlock(&meter->lock);
}

void bh_meter_note(struct bh_meter *meter, const char *path, const char *text)
{
    say(meter, path, text, false);
}

void bh_meter_fail(struct bh_meter *meter, const char *path, const char *text)
{
    say(meter, path, text, true);
}
