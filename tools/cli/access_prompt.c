#include "tools/cli/access_prompt.h"

#include "common/text.h"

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

static int take(json_t *body, const char *key, const char *what, const char *line, size_t length,
                struct bh_error *error)
{
    if (length == 0)
        return bh_fail(error, -EINVAL,
                       "the %s is missing: type it, or give it as a line of its own", what);
    if (length > SECRET_MAX_BYTES || json_object_set_new(body, key, json_stringn(line, length)) < 0)
        return bh_fail(error, -EINVAL, "that cannot be the %s: give up to %d bytes of UTF-8", what,
                       SECRET_MAX_BYTES);
    return 0;
}

/* Blanks around a code or an invitation mean nothing. Around a password they would count. */
static int take_line(json_t *body, const char *key, const char *what, FILE *file,
                     const char *origin, struct bh_error *error)
{
    char line[SECRET_MAX_BYTES + 8] = "";
    size_t length = 0;
    for (int byte; length < sizeof line - 1 && (byte = getc(file)) != EOF && byte != '\n';)
        line[length++] = (char)byte;
    if (!g_str_has_suffix(key, "password") && g_utf8_validate_len(line, length, NULL))
        length = strlen(bh_text_trim(line));
    int rc = bh_text_secret(origin, what, line, &length, error);
    if (rc == 0)
        rc = take(body, key, what, line, length, error);
    explicit_bzero(line, sizeof line);
    return rc;
}

int bh_prompt_secret(json_t *body, const char *key, const char *what, const char *path,
                     struct bh_error *error)
{
    if (!is_file(path) && isatty(STDIN_FILENO)) {
        g_autofree char *prompt = g_strdup_printf("%c%s: ", g_ascii_toupper(what[0]), what + 1);
        char *typed = getpass(prompt);
        size_t length = typed ? strlen(typed) : 0;
        int rc = take(body, key, what, typed, length, error);
        if (typed)
            explicit_bzero(typed, length);
        return rc;
    }
    FILE *file = is_file(path) ? fopen(path, "re") : stdin;
    if (!file)
        return bh_fail(error, -EIO, "cannot read %s: %m; check the path", path);
    int rc = take_line(body, key, what, file, is_file(path) ? path : "standard input", error);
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
