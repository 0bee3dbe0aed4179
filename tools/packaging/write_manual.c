/*
 * write-manual TEMPLATE PAGE SUBJECT: makes a manual page, whose lists cannot differ from the code.
 *
 * A template's line `.\" commands` becomes the CLI's table of commands; `.\" options`, the options
 * in the --help of the program SUBJECT; and `.\" keys`, those of the example config file SUBJECT.
 */
#include "tools/cli/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

G_NORETURN static void fail(const char *cause)
{
    fprintf(stderr, "write-manual: %s\n", cause);
    exit(EXIT_FAILURE);
}

static GStrv read_lines(const char *path)
{
    g_autofree char *text = NULL;
    GError *problem = NULL;
    if (!g_file_get_contents(path, &text, NULL, &problem))
        fail(problem->message);
    return g_strsplit(g_strchomp(text), "\n", -1);
}

/* As one line that is neither a request nor has an escape. */
static void add_text(GString *page, const char *font, const char *text)
{
    g_autoptr(GString) escaped = g_string_new(text);
    g_string_replace(escaped, "\\", "\\e", 0);
    g_string_replace(escaped, "-", "\\-", 0);
    g_string_replace(escaped, "'", "\\(aq", 0);
    g_string_append_printf(page, "\\&\\f%s%s\\fR\n", font, escaped->str);
}

static void add_item(GString *page, const char *term, const char *meaning)
{
    g_string_append(page, ".TP\n");
    add_text(page, "B", term);
    add_text(page, "R", meaning);
}

static void add_option_set(GString *page, bh_option_set options)
{
    for (int i = 0; i < BH_OPTION_COUNT; i++) {
        const struct bh_option_spec *spec = &bh_options[i];
        g_autofree char *term =
            g_strconcat("--", spec->name, spec->value ? " " : NULL, spec->value, NULL);
        if (options >> i & 1)
            add_item(page, term, spec->help);
    }
}

static void add_commands(GString *page)
{
    g_string_append(page, ".SH OPTIONS\nEvery command takes these.\n");
    add_option_set(page, BH_OPTION_BIT(CONFIG) | BH_OPTION_BIT(HELP) | BH_OPTION_BIT(VERSION));
    g_string_append(page, ".SH COMMANDS\n");
    for (const struct bh_command *command = bh_commands(); command->noun; command++) {
        g_autofree char *usage = bh_help_usage(command);
        g_autofree char *summary = g_strconcat(command->summary, ".", NULL);
        add_item(page, usage, summary);
        g_string_append(page, ".RS\n");
        add_option_set(page, command->required_options | command->other_options);
        g_string_append(page, ".RE\n");
    }
}

/* An option's line is indented, and has two spaces or more before its meaning. */
static void add_options(GString *page, char *program)
{
    g_autofree char *help = NULL;
    GError *problem = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, (char *[]){program, "--help", NULL}, NULL, G_SPAWN_DEFAULT, NULL, NULL,
                      &help, NULL, &status, &problem) ||
        !g_spawn_check_wait_status(status, &problem))
        fail(problem->message);
    g_auto(GStrv) parts = g_regex_split_simple("^  (\\S+(?: \\S+)*)  +(\\S.*)$", help,
                                               G_REGEX_MULTILINE, G_REGEX_MATCH_DEFAULT);
    unsigned count = g_strv_length(parts);
    if (count < 3)
        fail("the program's --help lists no option");
    for (unsigned i = 1; i + 1 < count; i += 3)
        add_item(page, parts[i], parts[i + 1]);
}

/* A key is set, or commented out with no space after the #. The comment above it explains it. */
static void add_keys(GString *page, const char *example)
{
    g_auto(GStrv) lines = read_lines(example);
    g_autoptr(GString) comment = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        if (g_str_has_prefix(*line, "# ")) {
            g_string_append(comment, *line + (comment->len ? 1 : 2));
            continue;
        }
        if (**line && comment->len)
            add_item(page, *line + (**line == '#'), comment->str);
        g_string_truncate(comment, 0);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4)
        fail("give a template, the page to write, and its subject");
    g_auto(GStrv) lines = read_lines(argv[1]);
    g_autoptr(GString) page = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        if (g_str_has_prefix(*line, ".TH "))
            g_string_append_printf(page, "%s \"\" \"Bulkhead %s\"\n.nh\n.ad l\n", *line,
                                   BH_VERSION);
        else if (g_str_equal(*line, ".\\\" commands"))
            add_commands(page);
        else if (g_str_equal(*line, ".\\\" options"))
            add_options(page, argv[3]);
        else if (g_str_equal(*line, ".\\\" keys"))
            add_keys(page, argv[3]);
        else
            g_string_append_printf(page, "%s\n", *line);
    }
    GError *problem = NULL;
    if (!g_file_set_contents(argv[2], page->str, -1, &problem))
        fail(problem->message);
    return EXIT_SUCCESS;
}
