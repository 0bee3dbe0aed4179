#include "common/config.h"

#include "common/size.h"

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
    struct bh_error problem;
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

static int set_value(struct parse *parse, const struct bh_config_key *key, const char *text)
{
    if (!*text)
        return bh_fail(&parse->problem, -EINVAL, "%s has no value: give one, or remove the line",
                       key->name);
    if (*text == '"' || *text == '\'')
        return bh_fail(&parse->problem, -EINVAL, "write the value of %s without quotes", key->name);

    if (key->type == BH_CONFIG_TEXT) {
        *(char **)key->value = g_strdup(text);
    } else if (key->type == BH_CONFIG_PATH) {
        *(char **)key->value = g_canonicalize_filename(text, parse->directory);
    } else if (key->type == BH_CONFIG_PATHS) {
        GPtrArray **paths = key->value;
        if (!*paths)
            *paths = g_ptr_array_new_with_free_func(g_free);
        g_ptr_array_add(*paths, g_canonicalize_filename(text, parse->directory));
    } else if (key->type == BH_CONFIG_SWITCH) {
        *(bool *)key->value = g_ascii_strcasecmp(text, "yes") == 0;
        if (!*(bool *)key->value && g_ascii_strcasecmp(text, "no") != 0)
            return bh_fail(&parse->problem, -EINVAL, "%s takes yes or no, not '%s'", key->name,
                           text);
    } else if (key->type == BH_CONFIG_CHOICE) {
        return set_choice(key, text, &parse->problem);
    } else {
        return set_number(key, text, &parse->problem);
    }
    return 0;
}

static int take_line(struct parse *parse, const char *section, const char *name, const char *text)
{
    if (*section)
        return bh_fail(&parse->problem, -EINVAL, "this file has no sections: remove [%s]", section);

    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < parse->key_count; i++) {
        const struct bh_config_key *key = &parse->keys[i];
        g_string_append_printf(known, "%s%s", i ? ", " : "", key->name);
        if (g_ascii_strcasecmp(name, key->name) != 0)
            continue;
        if ((parse->seen >> i & 1) && key->type != BH_CONFIG_PATHS)
            return bh_fail(&parse->problem, -EINVAL, "%s is set twice: keep one", key->name);
        parse->seen |= UINT64_C(1) << i;
        return set_value(parse, key, text);
    }
    return bh_fail(&parse->problem, -EINVAL, "unknown key '%s': the keys are %s", name, known->str);
}

static int on_line(void *parse, const char *section, const char *name, const char *text)
{
    return take_line(parse, section, name, text) == 0;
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
    if (!g_utf8_validate_len(*text, length, NULL))
        return bh_fail(error, -EINVAL, "%s is not UTF-8 text: save it as UTF-8", path);
    return 0;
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
static int parse_text(const char *text, ini_handler handler, void *context)
{
    static GMutex lock;
    static char comment_marks[] = "#;";
    /* libbulkhead lets a fork go ahead during g_mutex_lock, and the child might find it held. */
    while (!g_mutex_trylock(&lock))
        g_usleep(100);
    struct ini_options old =
        swap_options((struct ini_options){false, true, comment_marks, CONFIG_MAX_BYTES + 3});
    int rc = ini_parse_string(text, handler, context);
    swap_options(old);
    g_mutex_unlock(&lock);
    return rc;
}

int bh_config_load(const char *path, const struct bh_config_key *keys, size_t key_count,
                   struct bh_error *error)
{
    bh_assert(key_count <= 64);
    g_autofree char *text = NULL;
    int rc = read_text(path, &text, error);
    if (rc < 0)
        return rc;

    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree char *directory = g_path_get_dirname(absolute);
    struct parse parse = {keys, key_count, directory, 0, {"write this line as 'key = value'"}};
    int line = parse_text(text, on_line, &parse);
    if (line != 0)
        return bh_fail(error, -EINVAL, "%s, line %d: %s", path, line, parse.problem.text);

    for (size_t i = 0; i < key_count; i++)
        if (keys[i].required && !(parse.seen >> i & 1))
            return bh_fail(error, -EINVAL, "%s lacks the key %s: add a line '%s = ...'", path,
                           keys[i].name, keys[i].name);
    return 0;
}

struct peek {
    const char *name;
    char *text;
};

static int on_peeked_line(void *context, const char *section, const char *name, const char *text)
{
    struct peek *peek = context;
    if (!*section && !peek->text && g_ascii_strcasecmp(name, peek->name) == 0)
        peek->text = g_strdup(text);
    return 1;
}

char *bh_config_peek(const char *path, const char *name)
{
    g_autofree char *text = NULL;
    struct peek peek = {name, NULL};
    if (read_text(path, &text, NULL) == 0)
        parse_text(text, on_peeked_line, &peek);
    return peek.text;
}
