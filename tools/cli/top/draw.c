#include "tools/cli/top/draw.h"

#include "tools/cli/describe.h"
#include "tools/cli/top/table.h"
#include "tools/cli/top/text.h"

#include <curses.h>
#include <inttypes.h>

#define PLOTS_FROM_LINES 16 /* a lower window has better uses for them */
#define PLOT_LABEL_WIDTH 8
#define PLOT_PEAK_WIDTH 15

enum {
    READ_PAIR = 1,
    WRITE_PAIR,
    THROTTLED_PAIR,
    FAULT_PAIR
};

void bh_top_draw_init(void)
{
    curs_set(0);
    const char *no_color = g_getenv("NO_COLOR");
    if ((no_color && *no_color) || !has_colors() || start_color() != OK)
        return;
    short ground = use_default_colors() == OK ? -1 : COLOR_BLACK;
    init_pair(READ_PAIR, COLOR_CYAN, ground);
    init_pair(WRITE_PAIR, COLOR_MAGENTA, ground);
    init_pair(THROTTLED_PAIR, COLOR_YELLOW, ground);
    init_pair(FAULT_PAIR, COLOR_RED, ground);
}

static int heading_line(void)
{
    return LINES >= PLOTS_FROM_LINES ? 5 : 2;
}

unsigned bh_top_draw_room(void)
{
    return (unsigned)CLAMP(LINES - heading_line() - 2, 1, BH_TOP_MAX_ROWS);
}

/* Never wraps. Returns the column after the text. */
static int put(int line, int column, attr_t look, const char *text)
{
    int width = MIN((int)bh_top_width(text), COLS - column);
    if (width <= 0 || line >= LINES)
        return column;
    g_autofree char *part = bh_top_fit(text, (size_t)width, false);
    attrset(look);
    mvaddstr(line, column, part);
    return column + width;
}

/* Only if it fits after `taken`. */
static void put_right(int line, int taken, attr_t look, const char *text)
{
    int column = COLS - (int)bh_top_width(text) - 1;
    if (column > taken + 1)
        put(line, column, look, text);
}

static void draw_title(const struct bh_top_picture *picture)
{
    int column = put(0, 0, A_BOLD, "  bulkhead top  ");
    for (enum bh_top_by by = 0; by < BH_TOP_VIEWS; by++) {
        g_autofree char *tab = g_strdup_printf(" %ss ", bh_top_views[by]);
        attr_t look = by == picture->wanted.by ? A_REVERSE | COLOR_PAIR(READ_PAIR) : A_DIM;
        column = put(0, column + 1, look, tab);
    }
    const struct bh_volume_name *only = &picture->wanted.only;
    g_autofree char *scope =
        g_strconcat(*only->tenant ? "  of " : "", only->tenant, *only->volume ? "/" : "",
                    only->volume, "  by ", bh_top_sorts[picture->wanted.sort], NULL);
    g_autofree char *visible = bh_top_visible(scope);
    column = put(0, column, A_NORMAL, visible);
    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *clock = g_date_time_format(now, "%H:%M:%S");
    put_right(0, column, A_DIM, clock);
}

static void draw_plot(int line, const char *label, const uint64_t *trail, size_t updates, int pair)
{
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const marks[] = {"_", ".", ".", "-", "-", "=", "=", "#"};
    size_t width = (size_t)CLAMP(COLS - PLOT_LABEL_WIDTH - PLOT_PEAK_WIDTH - 2, 0, BH_TOP_TRAIL);
    size_t count = MIN(updates, width);
    uint64_t peak = 0;
    for (size_t i = updates - count; i < updates; i++)
        peak = MAX(peak, trail[i % BH_TOP_TRAIL]);
    put(line, 2, A_DIM, label);
    for (size_t i = 0; i < width; i++) {
        uint64_t value = i < width - count ? 0 : trail[(updates + i - width) % BH_TOP_TRAIL];
        size_t level = value ? (size_t)((double)value / (double)peak * 7 + 0.5) : 0;
        put(line, PLOT_LABEL_WIDTH + (int)i, value ? COLOR_PAIR(pair) : A_DIM,
            (bh_top_unicode() ? blocks : marks)[level]);
    }
    g_autofree char *size = bh_top_size(peak);
    g_autofree char *text = g_strdup_printf("peak %s/s", size);
    put(line, PLOT_LABEL_WIDTH + (int)width + 2, A_DIM, text);
}

static void draw_totals(const struct bh_top_picture *picture)
{
    g_autofree char *total = bh_top_total(picture->reply);
    g_autofree char *background = bh_top_background(picture->reply);
    int column = put(1, 2, picture->stale_sec ? A_DIM : A_BOLD, total);
    if (LINES < PLOTS_FROM_LINES) {
        put_right(1, column, A_DIM, background);
        return;
    }
    draw_plot(2, "read", picture->read_trail, picture->updates, READ_PAIR);
    draw_plot(3, "write", picture->write_trail, picture->updates, WRITE_PAIR);
    put(4, 2, A_DIM, background);
}

/* Returns how many rows it has shown. */
static size_t draw_table(const struct bh_top_picture *picture)
{
    struct bh_top_table table = bh_top_table(picture->reply, &picture->shown, (size_t)MAX(COLS, 1));
    g_autoptr(GPtrArray) lines = table.lines;
    int top = heading_line();
    g_autofree char *headings = bh_top_fit(lines->pdata[0], (size_t)MAX(COLS, 1), false);
    g_autofree char *sorted =
        g_strndup(headings + table.sorted_from, table.sorted_until - table.sorted_from);
    put(top, 0, A_REVERSE, headings);
    put(top, (int)table.sorted_from, A_REVERSE | A_BOLD | COLOR_PAIR(READ_PAIR), sorted);

    size_t count = MIN(lines->len - 1, bh_top_draw_room());
    for (size_t i = 0; i < count; i++) {
        const json_t *row = json_array_get(json_object_get(picture->reply, "rows"), i);
        attr_t look = bh_top_is_throttled(row) ? A_BOLD | COLOR_PAIR(THROTTLED_PAIR) : A_NORMAL;
        put(top + 1 + (int)i, 0, picture->stale_sec || bh_top_is_idle(row) ? A_DIM : look,
            lines->pdata[i + 1]);
    }
    if (!count)
        put(top + 1, 2, A_DIM, "Nothing has been busy in the last minute.");
    return count;
}

static void draw_footer(const struct bh_top_picture *picture, size_t rows_shown)
{
    static const char *const keys[][2] = {{"t v c", "view"}, {"< >", "sort"}, {"q", "quit"}};
    int line = LINES - 1;
    move(line, 0);
    clrtoeol();
    if (picture->stale_sec) {
        g_autofree char *cause = bh_top_visible(picture->fault.text);
        g_autofree char *text = g_strdup_printf("No answer for %" PRIu64 " s; still trying%s%s",
                                                picture->stale_sec, *cause ? ": " : "", cause);
        put(line, 2, A_BOLD | COLOR_PAIR(FAULT_PAIR), text);
        return;
    }
    int column = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        column = put(line, column + 2, A_BOLD, keys[i][0]);
        column = put(line, column + 1, A_DIM, keys[i][1]) + 1;
    }
    column = put(line, column + 2, A_BOLD | COLOR_PAIR(THROTTLED_PAIR), "*");
    column = put(line, column + 1, A_DIM, "throttled");
    uint64_t count = bh_number_of(picture->reply, "count");
    g_autofree char *part = g_strdup_printf("%zu of %" PRIu64, rows_shown, count);
    if (count > rows_shown)
        put_right(line, column, A_NORMAL, part);
}

void bh_top_draw(const struct bh_top_picture *picture)
{
    erase();
    draw_title(picture);
    draw_totals(picture);
    draw_footer(picture, draw_table(picture));
    refresh();
}
