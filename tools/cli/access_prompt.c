#include "tools/cli/access_prompt.h"

#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SECRET_MAX_BYTES 1024

static bool is_file(const char *path)
{
    return path && strcmp(path, "-") != 0;
}

static int take(json_t *body, const char *key, const char *what, char *line, struct bh_error *error)
{
    int rc = 0;
    size_t length = line ? strcspn(line, "\r\n") : 0;
    if (length == 0)
        return bh_fail(error, -EINVAL,
                       "the %s is missing: type it, or give it as a line of its own", what);
    if (length > SECRET_MAX_BYTES || json_object_set_new(body, key, json_stringn(line, length)) < 0)
        rc = bh_fail(error, -EINVAL, "that cannot be the %s: give up to %d bytes of UTF-8", what,
                     SECRET_MAX_BYTES);
    explicit_bzero(line, length);
    return rc;
}

int bh_prompt_secret(json_t *body, const char *key, const char *what, const char *path,
                     struct bh_error *error)
{
    if (!is_file(path) && isatty(STDIN_FILENO)) {
        g_autofree char *prompt = g_strdup_printf("%c%s: ", g_ascii_toupper(what[0]), what + 1);
        return take(body, key, what, getpass(prompt), error);
    }
    FILE *file = is_file(path) ? fopen(path, "re") : stdin;
    if (!file)
        return bh_fail(error, -EIO, "cannot read %s: %m; check the path", path);
    char line[SECRET_MAX_BYTES + sizeof("\r\n")];
    int rc = take(body, key, what, fgets(line, sizeof(line), file), error);
    if (is_file(path))
        fclose(file);
    return rc;
}

int bh_prompt_new_secret(json_t *body, const char *key, const char *what, const char *path,
                         struct bh_error *error)
{
    int rc = bh_prompt_secret(body, key, what, path, error);
    if (rc < 0 || is_file(path) || !isatty(STDIN_FILENO))
        return rc;
    g_autofree char *again = g_strconcat(what, " again", NULL);
    json_t *second = json_object();
    rc = bh_prompt_secret(second, key, again, NULL, error);
    if (rc == 0 && !json_equal(json_object_get(body, key), json_object_get(second, key)))
        rc = bh_fail(error, -EINVAL, "the two differ: try again");
    json_decref(second);
    return rc;
}
