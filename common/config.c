#include "common/config.h"

#include "common/size.h"
#include "common/text.h"

#include <glib.h>
#include <ini.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define CONFIG_MAX_BYTES (64 << 10)

struct parse {
    const struct bh_config_key *keys;
    size_t key_count;
    const char *directory;
    uint64_t seen; /* a bit for each key */
};

/* Takes one line's key and value, both trimmed. */
typedef int visit_fn(void *context, int line, const char *name, const char *text,
                     struct bh_error *error);

struct walk {
    const char *rest;
    int line;
    visit_fn *visit;
    void *context;
    struct bh_error problem;
    bool at_section;
};

static int set_number(const struct bh_config_key *key, const char *text, struct bh_error *error)
{
    uint64_t value = 0;
    if (key->type == BH_CONFIG_SIZE) {
        if (bh_size_parse(text, &value, error) < 0)
            return -EINVAL;
    } else if (!g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, &value, NULL)) {
        return bh_fail(error, -EINVAL, "%s takes a whole number, not '%s'", key->name, text);
    }
    if (value < key->minimum)
        return bh_fail(error, -ERANGE, "%s must be at least %" PRIu64, key->name, key->minimum);
    if (key->maximum && value > key->maximum)
        return bh_fail(error, -ERANGE, "%s must be at most %" PRIu64, key->name, key->maximum);
    *(uint64_t *)key->value = value;
    return 0;
}

static int set_choice(const struct bh_config_key *key, const char *text, struct bh_error *error)
{
    struct bh_config_choice *choice = key->value;
    for (unsigned i = 0; choice->names[i]; i++) {
        if (g_ascii_strcasecmp(text, choice->names[i]) == 0) {
            choice->index = i;
            return 0;
        }
    }
    g_autofree char *names = g_strjoinv(", ", (char **)choice->names);
    return bh_fail(error, -EINVAL, "%s takes one of %s, not '%s'", key->name, names, text);
}

/* Habits from other formats, which would otherwise end up inside a name or a path. */
static int check_text(const char *name, const char *text, struct bh_error *error)
{
    if (!*text || strchr("#;", *text))
        return bh_fail(error, -EINVAL, "%s has no value: give one, or remove the line", name);
    GUnicodeType first = g_unichar_type(g_utf8_get_char(text));
    if (strchr("\"'`", *text) || first == G_UNICODE_INITIAL_PUNCTUATION ||
        first == G_UNICODE_FINAL_PUNCTUATION)
        return bh_fail(error, -EINVAL, "write the value of %s without quotes", name);
    if (strchr("=>", *text))
        return bh_fail(error, -EINVAL, "write this line as '%s = value', with one '='", name);
    char last = text[strlen(text) - 1];
    if (strchr(",;\\", last))
        return bh_fail(error, -EINVAL,
                       "the value of %s ends with '%c': remove that, and keep it on one line", name,
                       last);
    if (bh_text_odd_blank(text))
        return bh_fail(error, -EINVAL,
                       "the value of %s has the invisible character U+%04X: type it again", name,
                       bh_text_odd_blank(text));
    return 0;
}

static int check_path(const char *name, const char *text, struct bh_error *error)
{
    if (*text == '~' || *text == '$' || strstr(text, "/$"))
        return bh_fail(error, -EINVAL, "~ and variables are not expanded: write %s out in full",
                       name);
    if (strstr(text, ", ") || strstr(text, ",/") || strstr(text, " /") || strchr(text, '\t'))
        return bh_fail(error, -EINVAL, "%s takes one path a line, and comments start with #", name);
    return 0;
}

bool bh_config_can_hold(const char *value)
{
    for (const char *at = value; *at; at++)
        if (g_ascii_iscntrl(*at) || (*at == ' ' && (at == value || !at[1] || strchr("#;", at[1]))))
            return false;
    return g_utf8_validate(value, -1, NULL) && check_text("", value, NULL) == 0 &&
           (!strchr(value, '/') || strstr(value, "://") || check_path("", value, NULL) == 0);
}

static int set_value(const struct parse *parse, const struct bh_config_key *key, const char *text,
                     struct bh_error *error)
{
    bool is_path = key->type == BH_CONFIG_PATH || key->type == BH_CONFIG_PATHS;
    if (check_text(key->name, text, error) < 0 ||
        (is_path && check_path(key->name, text, error) < 0))
        return -EINVAL;

    if (key->type == BH_CONFIG_TEXT) {
        *(char **)key->value = g_strdup(text);
    } else if (key->type == BH_CONFIG_PATH) {
        *(char **)key->value = g_canonicalize_filename(text, parse->directory);
    } else if (key->type == BH_CONFIG_PATHS) {
        GPtrArray **paths = key->value;
        if (!*paths)
            *paths = g_ptr_array_new_with_free_func(g_free);
        g_autofree char *path = g_canonicalize_filename(text, parse->directory);
        if (g_ptr_array_find_with_equal_func(*paths, path, g_str_equal, NULL))
            return bh_fail(error, -EINVAL, "this names the %s %s twice: keep one", key->name, path);
        g_ptr_array_add(*paths, g_steal_pointer(&path));
    } else if (key->type == BH_CONFIG_SWITCH) {
        *(bool *)key->value = g_ascii_strcasecmp(text, "yes") == 0;
        if (!*(bool *)key->value && g_ascii_strcasecmp(text, "no") != 0)
            return bh_fail(error, -EINVAL, "%s takes yes or no, not '%s'", key->name, text);
    } else if (key->type == BH_CONFIG_CHOICE) {
        return set_choice(key, text, error);
    } else {
        return set_number(key, text, error);
    }
    return 0;
}

static int take_line(void *context, int line G_GNUC_UNUSED, const char *name, const char *text,
                     struct bh_error *error)
{
    struct parse *parse = context;
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < parse->key_count; i++) {
        const struct bh_config_key *key = &parse->keys[i];
        g_string_append_printf(known, "%s%s", i ? ", " : "", key->name);
        if (g_ascii_strcasecmp(name, key->name) != 0)
            continue;
        if ((parse->seen >> i & 1) && key->type != BH_CONFIG_PATHS)
            return bh_fail(error, -EINVAL, "%s is set twice: keep one", key->name);
        parse->seen |= UINT64_C(1) << i;
        return set_value(parse, key, text, error);
    }
    return bh_fail(error, -EINVAL, "unknown key '%.64s': the keys are %s", name, known->str);
}

static int read_text(const char *path, char **text, struct bh_error *error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return bh_fail(error, -EIO, "cannot read the config file %s: %m; check the path", path);
    if (!S_ISREG(status.st_mode) || status.st_size > CONFIG_MAX_BYTES)
        return bh_fail(error, -EINVAL, "%s is not a config file: name a text file of up to 64 KiB",
                       path);

    g_autoptr(GError) problem = NULL;
    gsize length = 0;
    if (!g_file_get_contents(path, text, &length, &problem))
        return bh_fail(error, -EIO, "%s; check its permissions", problem->message);
    if (bh_text_check(path, *text, length, error) < 0)
        return -EINVAL;
    bh_text_tidy(*text);
    return 0;
}

/* inih would skip a line in brackets, such as an IPv6 address that was wrapped onto it. */
static char *next_line(char *line, int size, void *context)
{
    struct walk *walk = context;
    if (!*walk->rest)
        return NULL;
    walk->line++;
    walk->at_section = *walk->rest == '[';
    size_t length = strcspn(walk->rest, "\n");
    g_snprintf(line, (gulong)size, "%.*s\n", (int)length, walk->rest);
    walk->rest += length + (walk->rest[length] == '\n');
    return walk->at_section ? NULL : line;
}

static int on_line(void *context, const char *section G_GNUC_UNUSED, const char *name,
                   const char *text)
{
    struct walk *walk = context;
    g_autofree char *key = bh_text_trim(g_strdup(name));
    g_autofree char *value = bh_text_trim(g_strdup(text));
    return walk->visit(walk->context, walk->line, key, value, &walk->problem) == 0;
}

struct ini_options {
    bool multiline;
    bool stops;
    char *comment_marks;
    int line_bytes;
};

static struct ini_options swap_options(struct ini_options new)
{
    struct ini_options old = {ini_allow_multiline, ini_stop_on_first_error,
                              ini_inline_comment_prefixes, ini_max_line};
    ini_allow_multiline = new.multiline;
    ini_stop_on_first_error = new.stops;
    ini_inline_comment_prefixes = new.comment_marks;
    ini_max_line = new.line_bytes;
    return old;
}

/* inih's options are global, and a program that loads libbulkhead may have its own. */
static int parse_text(struct walk *walk)
{
    static GMutex lock;
    static char comment_marks[] = "#;";
    /* libbulkhead lets a fork go ahead during g_mutex_lock, and the child might find it held. */
    while (!g_mutex_trylock(&lock))
        g_usleep(100);
    struct ini_options old =
        swap_options((struct ini_options){false, true, comment_marks, CONFIG_MAX_BYTES + 3});
    int rc = ini_parse_stream(next_line, walk, on_line, walk);
    swap_options(old);
    g_mutex_unlock(&lock);
    return rc;
}

static int walk_file(const char *path, visit_fn *visit, void *context, struct bh_error *error)
{
    g_autofree char *text = NULL;
    int rc = read_text(path, &text, error);
    if (rc < 0)
        return rc;
    struct walk walk = {.rest = text,
                        .visit = visit,
                        .context = context,
                        .problem = {"write this line as 'key = value'"}};
    if (parse_text(&walk) != 0)
        return bh_fail(error, -EINVAL, "%s, line %d: %s", path, walk.line, walk.problem.text);
    if (walk.at_section)
        return bh_fail(error, -EINVAL,
                       "%s, line %d: this file has no sections: remove the line, or write it as "
                       "'key = value'",
                       path, walk.line);
    return 0;
}

int bh_config_load(const char *path, const struct bh_config_key *keys, size_t key_count,
                   struct bh_error *error)
{
    bh_assert(key_count <= 64);
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree char *directory = g_path_get_dirname(absolute);
    struct parse parse = {.keys = keys, .key_count = key_count, .directory = directory};
    int rc = walk_file(path, take_line, &parse, error);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < key_count; i++)
        if (keys[i].required && !(parse.seen >> i & 1))
            return bh_fail(error, -EINVAL, "%s lacks the key %s: add a line '%s = ...'", path,
                           keys[i].name, keys[i].name);
    return 0;
}

struct peek {
    const char *name;
    char *text; /* of its first line */
    int last_line;
};

static int peek_line(void *context, int line, const char *name, const char *text,
                     struct bh_error *error G_GNUC_UNUSED)
{
    struct peek *peek = context;
    if (g_ascii_strcasecmp(name, peek->name) != 0)
        return 0;
    if (!peek->text)
        peek->text = g_strdup(text);
    peek->last_line = line;
    return 0;
}

char *bh_config_peek(const char *path, const char *name)
{
    struct peek peek = {.name = name};
    walk_file(path, peek_line, &peek, NULL);
    return peek.text;
}

static int check_line(void *context G_GNUC_UNUSED, int line G_GNUC_UNUSED, const char *name,
                      const char *text, struct bh_error *error)
{
    return check_text(name, text, error);
}

int bh_config_check_form(const char *path, struct bh_error *error)
{
    return walk_file(path, check_line, NULL, error);
}

char *bh_config_origin(const char *path, const char *name)
{
    struct peek peek = {.name = name};
    walk_file(path, peek_line, &peek, NULL);
    g_free(peek.text);
    return peek.last_line ? g_strdup_printf("%s, line %d", path, peek.last_line) : g_strdup(path);
}

void bh_config_blame(const char *path, const char *name, struct bh_error *error)
{
    g_autofree char *origin = bh_config_origin(path, name);
    if (error)
        bh_error_set(error, "%s: %s", origin, error->text);
}
